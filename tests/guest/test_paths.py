"""Paths carry every kind of workload, and the lab notices when one does not."""

import pytest

from lab import (
    Bond,
    Bottleneck,
    Bulk,
    Cable,
    Cake,
    Command,
    Container,
    Datagrams,
    Dumbbell,
    Firewall,
    Fq,
    Geneve,
    Goodput,
    Gre,
    Hfsc,
    HtbTree,
    Iperf3,
    Ipsec,
    Ipvlan,
    Ipvs,
    Macvlan,
    Mesh,
    MeshConnect,
    Police,
    Program,
    Requests,
    Socket,
    Vlan,
    Vxlan,
    WireGuard,
)
from lab.plan.preconditions import Carried

pytestmark = pytest.mark.guest

WORKLOADS = (
    MeshConnect(size="5KB"),
    Bulk(sender="node1", receiver="node2", size="30KB", reverse=True, at="100ms"),
    Datagrams(sender="node2", receiver="node3", count=8, gso=4, size=1000, rate="1Mbit", at="100ms"),
    Iperf3(sender="node3", receiver="node1", size="300KB", at="100ms"),
    Requests(client="node3", server="node2", port=80, at="100ms"),
)
STACKS = {
    "pods": (Bond(on="node1"), Vlan(), Vxlan(), Container(), Firewall(), Cake("100Mbit", on="node1")),
    "tunnels": (Ipvlan(on="node1"), Macvlan(on="node2"), Gre(), Geneve(), Ipvs(on="node2"), Fq("1Gbit")),
    "ciphers": (
        Ipsec(),
        WireGuard(),
        Hfsc("1Gbit", on="node1"),
        HtbTree("1Gbit", on="node2"),
        Police("1Gbit"),
    ),
}


@pytest.mark.parametrize(("stack", "ipv6"), [("pods", False), ("tunnels", True), ("ciphers", False)])
def test_any_workload_runs_over_a_stack_of_paths(measure, stack, ipv6):
    block = measure(Mesh(3, rate="1Gbit", rtt="2ms"), *STACKS[stack], *WORKLOADS, ipv6=ipv6, deadline="20s")
    assert block.failure is None
    (trial,) = block.trials
    assert (trial.unfinished(), block.verification.unfinished) == (None, None)
    assert all(each.sent_bytes == each.received_bytes > 0 for each in block.verification.streams)
    assert trial.carried_bytes.keys() == {path.name for path in STACKS[stack]}
    assert min(trial.carried_bytes.values()) > 5000


@pytest.mark.parametrize("ipv6", [False, True])
def test_a_real_server_learns_the_path_mtu_through_a_directors_firewall(trial, ipv6):
    download = Requests(client="client", server="server", response="30KB", count=1)
    result = trial(Dumbbell(mtu=1420), Ipvs(on="server"), Firewall(on="server"), download, ipv6=ipv6)
    assert result.unfinished() is None


def test_a_container_is_translated_both_ways_and_found_by_name(trial):
    result = trial(
        Cable(),
        Container(),
        Program(host="server", command=("iperf3", "-s", "-1", "-4"), service=True, port=5201),
        Program(host="client", command=("iperf3", "-c", "server", "-n", "1K")),
    )
    assert result.unfinished() is None
    seen = {(s.host, s.local.partition(":")[0], s.peer.partition(":")[0]) for s in result.sockets}
    assert seen == {("server", "198.18.0.9", "198.18.0.2"), ("client", "198.18.0.5", "198.18.0.1")}


def test_a_path_that_is_bypassed_is_not_taken_to_carry_the_traffic(trial):
    transfer = Bulk(sender="server", receiver="client", size="100KB", sending=Socket(nodelay=True))
    gone = Command("tc qdisc replace $queue_switch pfifo", on="server")
    result = trial(Bottleneck(), Cake("1Mbit", on="server"), Vlan(on="client"), gone, transfer)
    assert Goodput().measure(result) > 50e6
    assert Carried("Cake on server", ()).unmet([result]).startswith("Cake on server carried the traffic in 0")
    assert Carried("Vlan on client", ("client",)).unmet([result]) is None
