"""The nftables rules that routers and firewalls ship do to a connection what they say."""

import pytest

from lab import (
    AwaitClose,
    Bottleneck,
    Command,
    CompletionTime,
    Conversation,
    Dumbbell,
    Finishes,
    HalfClose,
    Read,
    Requests,
    Socket,
    Sysctl,
    Write,
)

pytestmark = [pytest.mark.full, pytest.mark.parametrize("ipv6", [False, True], ids=["ipv4", "ipv6"])]

PEERS = {"client": "client", "server": "server"}
SOON = {"given": Finishes(), "keeps": CompletionTime(tolerance="25%"), "sample_every": "1s"}


def chain(on, kind, hook, *rules):
    lines = ["table inet edge {", f"chain {hook} {{", f"type {kind} hook {hook} priority 0", *rules, "}", "}"]
    return Command("nft -f -", on=on, input="\n".join(lines))


@pytest.mark.parametrize("protocol", ["tcp", "udp"])
def test_clients_share_an_address(lab, protocol, ipv6):
    """Clients go from the same ports to the same port through one NAT, which must give each its own."""
    net = Bottleneck(rtt="4ms", clients=3)
    # Two workloads cannot listen on one port. So each has its own, and the server knows it by the DSCP.
    ports = dict(enumerate(net.clients, start=8001))
    flows = 4 if protocol == "tcp" else 1
    alike = {"server": "server", "via": ("server", 8000), "flows": flows, "udp": protocol == "udp"}
    talks = (Requests(client=ports[port], port=port, asking=Socket(dscp=port % 8), **alike) for port in ports)
    ip, own = ("ip6", "[$server]") if ipv6 else ("ip", "$server")
    apart = (f"{ip} dscp {port % 8} {protocol} dport 8000 dnat {ip} to {own}:{port}" for port in ports)

    lab.check(
        net,
        chain("switch", "nat", "postrouting", 'oifname "$dev_server" masquerade'),
        chain("server", "nat", "prerouting", *apart),
        # The kernel logs an error for a range whose ends are both even, as those of one port would be.
        Sysctl(
            {
                "net.ipv4.ip_local_port_range": "40000 40005",
                "net.ipv4.ip_local_reserved_ports": f"{40000 + flows}-40005",
            }
        ),
        *talks,
        ipv6=ipv6,
        **SOON,
    )


def test_a_rule_ends_a_connection(lab, ipv6):
    """A firewall answers a FIN with a reset, which the sender must believe at once."""
    lab.check(
        Bottleneck(rtt="10ms"),
        chain("server", "filter", "input", "tcp flags & fin != 0 reject with tcp reset"),
        Conversation(asks=[Write(100), Read(100), HalfClose(), AwaitClose(by="reset")], **PEERS),
        ipv6=ipv6,
        **SOON,
    )


def test_the_mss_is_clamped(lab, ipv6):
    """Large packets vanish on a link. A router clamps each connection's MSS, to a number or by the route."""
    sizes = {8001: "rt mtu", 8002: 1240, 8003: 1200, 8004: 536}
    clamps = (
        f"tcp flags syn / syn,rst tcp dport {port} tcp option maxseg size set {size}"
        for port, size in sizes.items()
    )
    downloads = (Requests(response="20KB", answering=Socket(nodelay=True), port=n, **PEERS) for n in sizes)

    lab.check(
        Dumbbell(rtt="10ms", mtu=1320),
        chain("right", "filter", "forward", *clamps),
        chain("left", "filter", "output", "meta l4proto icmp drop", "icmpv6 type packet-too-big drop"),
        *downloads,
        ipv6=ipv6,
        **SOON,
    )


def test_sets_and_maps(lab, ipv6):
    """Nothing gets in but by a set of ranges, a verdict map or a concatenation."""
    ip = "ip6" if ipv6 else "ip"
    rules = (
        "meta l4proto != tcp accept",
        "tcp dport { 22, 7000-7999, 8001, 9000-9100 } accept",
        "tcp dport vmap { 80 : drop, 8002 : accept, 8443 : drop }",
        f"{ip} saddr . tcp dport {{ $client . 8003, $server . 8004 }} accept",
        f"{ip} saddr $client tcp dport > 8004 tcp dport <= 8005 ct state new,established accept",
        "drop",
    )
    talks = (Requests(port=port, **PEERS) for port in (7000, 7999, 8001, 8002, 8003, 8005, 9100))

    lab.check(Bottleneck(rtt="4ms"), chain("server", "filter", "input", *rules), *talks, ipv6=ipv6, **SOON)
