import os
import signal
from pathlib import Path

import pytest

from lab.results.folder import RunFolder

SCENARIOS = """
    from lab import *

    def plain():
        return Chain("client", "server", rate=None, rtt="0s")

    def test_shaped(lab):
        net = Bottleneck(fast="100Mbit", slow="20Mbit", rtt="0s", burst="32KB")
        transfer = Bulk(sender="server", receiver="client", size="500KB")
        lab.check(net, transfer, given=Finishes(), keeps=Goodput(), never=SackOff, trials=2)

    def test_plain(lab):
        lab.check(
            plain(),
            Iperf3(sender="server", receiver="client", size="4MB", arguments=("--bitrate=200M",)),
            Requests(client="client", server="server", count=20),
            given=Finishes(), keeps=Latency(), never=SackOff, trials=2,
        )

    def test_bare(lab):
        request = Requests(client="client", server="server")
        lab.check(plain(), request, given=Finishes(), keeps=Latency(), trials=1)

    def test_endless(lab):
        lab.check(
            plain(),
            Sysctl({"net.ipv4.tcp_fin_timeout": 17}),
            Requests(client="client", server="server", count=600, think="1s"),
            given=Finishes(), keeps=Latency(), deadline="600s",
        )
"""
PAIR = "ssh:client=one,server=two"


@pytest.fixture
def scenarios(here):
    return here.write("test_far.py", SCENARIOS)


def blocks(outcome, scenario):
    return list(RunFolder.open(Path(outcome.json["run"])).blocks(scenario, "candidate"))


def test_a_machine_runs_the_topology_with_its_own_settings(here, site, scenarios):
    site.two.run("sh", "-c", "echo 0 > /proc/sys/net/ipv4/tcp_sack")
    try:
        outcome = site.tcplab(here, "run", scenarios, "-k", "shaped", "--target=ssh:two", "--json")
    finally:
        site.two.run("sh", "-c", "echo 1 > /proc/sys/net/ipv4/tcp_sack")

    assert outcome.code == 1, outcome
    (scenario,) = outcome.json["scenarios"]
    assert [finding["signature"] for finding in scenario["findings"]] == ["sack-off"], outcome
    assert all(5e6 < goodput < 22e6 for goodput in scenario["metrics"][0]["candidate"])
    assert outcome.json["kernels"] == {"candidate": f"ssh:two ({os.uname().release})"}
    assert (site.two.tenants(), site.two.temporary_files()) == (["sshd"], [])


def test_a_login_without_root_runs_in_a_user_namespace(here, site, scenarios):
    outcome = site.tcplab(here, "run", scenarios, "-k", "bare", "--target=ssh:unprivileged")
    assert outcome.code == 0, outcome


def test_two_machines_talk_over_their_own_nics(here, site, scenarios):
    before = site.one.settings(), site.two.settings()
    sent = int(site.two.run("awk", "/nic:/ {print $10}", "/proc/self/net/dev"))
    here.write("tuned.conf", "net.ipv4.tcp_timestamps = 0\n")

    outcome = site.tcplab(
        here, "run", scenarios, "-k", "plain or shaped", f"--target={PAIR}", "--sysctl=tuned.conf", "--json"
    )

    shaped, plain = outcome.json["scenarios"]
    assert (outcome.code, shaped["verdict"], plain["verdict"]) == (3, "inconclusive", "pass"), outcome
    assert "leaves real NICs as they are" in shaped["reasons"][0]
    assert int(site.two.run("awk", "/nic:/ {print $10}", "/proc/self/net/dev")) - sent > 8e6
    (block,) = blocks(outcome, "far::plain")
    assert block.kernels == dict.fromkeys(("client", "server"), os.uname().release)
    for trial in block.trials:
        assert trial.counter("TcpPassiveOpens") == 3  # iperf3's two, and none of an earlier trial
        assert {sample.host for sample in trial.sockets} == {"client", "server"}
        assert not any(":22 " in f"{s.local} {s.peer} " or "ts" in (s.options or ()) for s in trial.sockets)
    assert (site.one.settings(), site.two.settings()) == before


@pytest.mark.parametrize("victim", ["the lab", "the connection"])
def test_settings_come_back_when_the_connection_drops(here, site, scenarios, eventually, victim):
    before, changed = site.two.settings(), "tcp_fin_timeout:17"
    with site.start(here, "run", scenarios, "-k", "endless", f"--target={PAIR}") as lab:
        try:
            eventually(lambda: changed in site.two.settings())
            if victim == "the connection":
                threads = Path(f"/proc/{lab.pid}/task").glob("*/children")
                for ssh in (int(pid) for thread in threads for pid in thread.read_text().split()):
                    os.kill(ssh, signal.SIGKILL)
                outcome = here.finish(lab)
                assert (outcome.code, "lost its agent" in outcome.text) == (4, True), outcome
        finally:
            lab.kill()
    eventually(lambda: site.one.tenants() == site.two.tenants() == ["sshd"])
    assert (site.two.settings(), site.two.temporary_files()) == (before, [])
    assert changed not in site.one.settings()


def test_a_machine_that_cannot_be_reached_is_the_labs_failure(here, site, scenarios):
    outcome = site.tcplab(here, "run", scenarios, "--target=ssh:closed")
    assert (outcome.code, "Connection refused" in outcome.text) == (4, True), outcome
