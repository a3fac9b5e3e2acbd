"""A failing gate names its cause, on real guests."""

import getpass
import shlex
from pathlib import Path

import pytest

from lab import Bulk, Cable, Capture, WireGuard
from lab.evidence.pcap import read_segments

pytestmark = pytest.mark.guest

SCENARIOS = """
    from lab import *

    def tail_is_lost(lab, size, *segments):
        net = Bottleneck(rtt="4ms", loss=Loss(segments=segments, toward="client"))
        transfer = Bulk(sender="server", receiver="client", size=size, sending=Socket(nodelay=True))
        lab.check(net, transfer, given=Drops(), keeps=CompletionTime(tolerance="50%"))

    def test_tail(lab):
        tail_is_lost(lab, "10KB", 5, 6)

    def test_shorter_tail(lab):
        tail_is_lost(lab, "7KB", 3, 4)
"""
HARMLESS = {
    **{f"tcp_{name}": 7 for name in ("fin_timeout", "keepalive_probes", "orphan_retries", "syn_retries")},
    **{f"icmp_{name}": 500 for name in ("ratelimit", "ratemask")},
}


def settings(here, **values):
    return here.write("new.conf", "".join(f"net.ipv4.{key} = {value}\n" for key, value in values.items()))


def test_one_setting_among_harmless_ones_is_named_and_its_packet_and_bundled(here, stock):
    new = settings(here, tcp_retries1=4, tcp_sack=0, **HARMLESS)
    sides = ("--baseline", stock, "--candidate", stock, "--candidate-sysctl", new)
    gate = here.tcplab("gate", here.write("test_own.py", SCENARIOS), *sides, "--json")
    assert (gate.code, sorted(gate.json["cause"]["scenarios"])) == (1, ["own::shorter_tail", "own::tail"]), (
        gate
    )
    assert (
        "CAUSE The cause is net.ipv4.tcp_sack = 0 (new.conf:2, in place of 1). The candidate's SYN"
        in gate.text.replace(f"{here.path}/", "")
    )

    explained = here.tcplab("explain", gate.json["run"], "-k", "not shorter", "--bundle", "bug", "--json")
    (found,) = explained.json["scenarios"]
    assert (explained.code, [each["key"] for each in found["settings"]]) == (
        0,
        ["net.ipv4.tcp_sack"],
    )
    assert "ms for a timeout" in found["divergence"]["summary"]
    assert "tcp_rack_mark_lost" in found["only_baseline"]
    assert "tcp_enter_loss" in found["only_candidate"]
    assert "Time-sequence of both" in Path(gate.json["run"], "report.html").read_text()

    files = {path.name: path.read_bytes() for path in (here.path / "bug").iterdir()}
    assert {
        "own_tail-baseline-server.pcap",
        "own_tail-candidate-server.pcap",
        "candidate.config",
    } < files.keys()
    private = (here.path, here.path.name, Path.home() / ".cache", f"of-{getpass.getuser()}")
    assert [name for name, content in files.items() if any(str(p).encode() in content for p in private)] == []
    command = files["report.txt"].decode().partition("in this folder:")[2].replace("\\\n", "")
    here.path /= "bug"
    assert here.run(*shlex.split(command), "--no-explain").code == 1


def test_a_cost_is_put_down_to_its_function_and_stack(here, stock):
    scenario = """
        from lab import *

        def test_cost(lab):
            requests = Requests(client="client", server="server", count=30)
            lab.check(Cable(), requests, given=Finishes(), keeps=Instructions(per="request", tolerance="1%"))
    """
    new = settings(here, ip_early_demux=0, **{"conf.all.rp_filter": 1})
    sides = ("--baseline", stock, "--candidate", stock, "--candidate-sysctl", new, "--no-explain")
    gate = here.tcplab("gate", here.write("test_own.py", scenario), *sides, "--json")
    assert (gate.code, gate.json["cause"]) == (1, None), gate
    (found,) = here.tcplab("explain", "--json").json["scenarios"]
    assert found["divergence"] is None
    assert "fib_table_lookup" in [each["name"] for each in found["functions"][:3]]
    assert found["subsystems"][0]["name"] == "routing"
    callers, stack = set(), {}
    for name, depth, *_ in found["flames"]:
        stack[depth] = name
        callers |= {stack[above] for above in range(depth)} if name == "fib_table_lookup" else set()
    assert {"tcp_sendmsg", "ip_rcv", "ip_route_input_slow"} <= callers
    assert "tcp_ack" not in callers


def test_a_capture_can_see_inside_a_tunnel(trial):
    transfer = Bulk(sender="server", receiver="client", size="5KB")
    result = trial(Cable(), WireGuard(), Capture(on="server", inside=True), Capture(on="client"), transfer)
    assert sum(each.payload_bytes for each in read_segments(result.captures["server"])) == 5001
    assert list(read_segments(result.captures["client"])) == []


@pytest.mark.parametrize("paths", [(), (WireGuard(),)], ids=["plain", "tunnel"])
def test_a_capture_has_what_a_host_with_links_sends_to_itself(trial, paths):
    both = (
        Bulk(sender="server", receiver=host, size=size) for host, size in (("server", 700), ("client", 30))
    )
    result = trial(Cable(), *paths, Capture(inside=True), *both)
    sizes = {
        host: [each.payload_bytes for each in read_segments(pcap)] for host, pcap in result.captures.items()
    }
    assert {host: sorted(size for size in seen if size > 1) for host, seen in sizes.items()} == {
        "server": [30, 700],
        "client": [30],
    }


def test_no_packets_are_not_called_the_same(here, stock):
    scenario = """
        from lab import *

        def test_wait(lab):
            wait = ("sh", "-c", "read s < /proc/sys/net/ipv4/tcp_retries1; sleep $s")
            program = Program(host="host", command=wait, include=("/usr/bin/sleep",))
            lab.check(Loopback(), program, given=Finishes(), keeps=CompletionTime())
    """
    sides = ("--baseline", stock, "--candidate", stock)
    new = ("--candidate-sysctl", settings(here, tcp_retries1=5))
    gate = here.tcplab("gate", here.write("test_own.py", scenario), *sides, *new)
    assert "The cause is net.ipv4.tcp_retries1" in gate.text
    assert "The packets are" not in gate.text
