"""Screening, profiles and a hunt, on real guests."""

import dataclasses
from pathlib import Path

import pytest

from lab import (
    Bottleneck,
    Bulk,
    Finishes,
    Goodput,
    Loopback,
    Loss,
    Mesh,
    Options,
    Program,
    Socket,
    Sysctl,
    make_plan,
    screen,
    targets,
)
from lab.guest.job.screening import ScreeningJob, ScreenRequest
from lab.plan.generator.drawing import Generator
from lab.plan.network import from_topo
from lab.plan.recipes import name_of, recipes

pytestmark = pytest.mark.guest


def transfer(*steps, size="10KB", rcvbuf=None, **link):
    bulk = Bulk(
        sender="server",
        receiver="client",
        size=size,
        sending=Socket(nodelay=True),
        receiving=Socket(rcvbuf=rcvbuf),
    )
    return make_plan(Bottleneck(rtt="4ms", **link), bulk, *steps, given=Finishes(), keeps=Goodput())


def test_packets_differ_only_where_a_setting_changes_them(stock, tmp_path):
    (tmp_path / "new.conf").write_text("net.ipv4.tcp_early_retrans = 0\n")
    plans = [transfer(), transfer(size="7KB", loss=Loss(segments=(4, 5), toward="client")), transfer()]
    clean, tail_lost, again = screen(plans, stock, stock, Options(candidate_sysctls=[tmp_path / "new.conf"]))
    assert [each.same_packets for each in (clean, tail_lost, again)] == [True, False, True]
    assert clean.baseline.packets == again.candidate.packets != tail_lost.baseline.packets
    assert tail_lost.candidate.values["goodput"] < tail_lost.baseline.values["goodput"] / 3
    assert (tail_lost.candidate.counters["TcpExtTCPTimeouts"], tail_lost.candidate.unfinished) == (1, None)


def test_packets_are_compared_between_any_hosts_and_within_one(stock, tmp_path):
    (tmp_path / "new.conf").write_text("net.ipv4.tcp_timestamps = 0\n")
    plans = [
        make_plan(Mesh(nodes=3), Bulk(sender="node3", receiver=host, size="5KB"), given=Finishes())
        for host in ("node1", "node2", "node3")
    ]
    changed = screen(plans, stock, stock, Options(candidate_sysctls=[tmp_path / "new.conf"]))
    assert [each.same_packets for each in changed] == [False] * 3
    assert [each.same_packets for each in screen(plans, stock, stock)] == [True] * 3


def test_a_plan_that_ends_the_guest_loses_only_itself(stock, monkeypatch):
    def doing(script):
        return make_plan(Loopback(), Program(host="host", command=("sh", "-c", script)), given=Finishes())

    # A program would get a job of its own. A kernel's own panic can come in any plan.
    monkeypatch.setattr(ScreeningJob, "runs_alone", property(lambda _: False, lambda *_: None), raising=False)
    plans = [
        transfer(),
        doing("echo c > /proc/sysrq-trigger"),
        transfer(),
        transfer(Sysctl({"net.no.such": 1})),
    ]
    found = [each.candidate for each in screen([*plans, transfer()], stock, stock)]
    assert [each.failure and each.failure.kind for each in found] == [
        None,
        "panic",
        None,
        "missing-feature",
        None,
    ]
    assert len({each.packets for each in found[::2]}) == 1


def test_a_setting_of_the_whole_machine_ends_with_its_plan(stock):
    buffered = {"size": "100KB", "rcvbuf": "200KB"}
    plans = [transfer(**buffered), transfer(Sysctl({"net.core.rmem_max": 4608}), **buffered)]
    before, during, after = (
        each.candidate.values["goodput"] for each in screen([*plans, plans[0]], stock, stock)
    )
    assert before == pytest.approx(after, rel=0.05)
    assert during < before / 2


def test_each_recipe_works_and_ends_with_its_plan(stock):
    commands = {name_of(each): each for each in recipes(from_topo(Bottleneck(rtt="4ms")))}
    plans = [transfer(each, size="40KB") for each in commands.values()]
    *screened, last = (each.candidate for each in screen([*plans, plans[0]], stock, stock))
    found = dict(zip(commands, screened, strict=True))
    assert {name: each.failure or each.unfinished for name, each in found.items()} == dict.fromkeys(commands)
    assert found["initcwnd 2"].values["goodput"] < found["prio"].values["goodput"] * 0.7
    assert last.packets == screened[0].packets != found["an MSS clamp"].packets


def test_the_census_leaves_nothing_of_its_own_in_the_count(stock, virtual_backend):
    """Its files in /proc, and the slabs that it starts, would send the search after leaks."""
    target, generator = targets.resolve(stock), Generator(3)
    for _ in range(3):
        requests = [ScreenRequest(generator.fresh().plan(), seed, count_memory=True) for seed in range(6)]
        grown = virtual_backend.screen(requests, target, lambda: None).grown
        assert [name for name in ("proc_inode_cache", "dentry", "filp") if abs(grown[name]) > 4] == []


def test_a_profile_has_all_of_a_timelines_instructions_by_function(stock):
    profiled = dataclasses.replace(targets.resolve(stock), profiled=True)
    tbf, htb = screen([transfer(), transfer(shaper="htb")], stock, profiled)
    assert tbf.baseline.profile == {}
    assert sum(tbf.candidate.profile.values()) == pytest.approx(tbf.candidate.instructions, rel=0.01)
    modules = {"tbf_dequeue", "htb_dequeue", "veth_xmit", "tcp_ack", "udp_rcv"}
    assert modules & tbf.candidate.profile.keys() == {"tbf_dequeue", "veth_xmit", "tcp_ack"}
    assert modules & htb.candidate.profile.keys() == {"htb_dequeue", "veth_xmit", "tcp_ack"}


def test_a_hunt_writes_a_scenario_that_fails_the_candidate_alone(here, stock):
    worse = ("--candidate-sysctl", here.write("new.conf", "net.ipv4.tcp_wmem = 4096 8192 16384"))
    sides = ("--baseline", stock, "--candidate", stock, "--json")
    outcome = here.tcplab(
        "hunt", *sides, *worse, "--plans", 8, "-x", "--out", "found", "--junit", "junit.xml"
    )
    assert (outcome.code, outcome.json["plans"]) == (1, 8), outcome
    (finding,) = outcome.json["findings"]
    assert Path(finding["scenario"]).parent == here.path / "found"
    assert finding["interval"][0] > 0.1
    assert finding["summary"] in (here.path / "junit.xml").read_text().replace("\n    ", " ")
    assert "The scenario that the search wrote" in Path(outcome.json["run"], "report.html").read_text()
    assert here.tcplab("gate", finding["scenario"], *sides, *worse).code == 1
    same = here.tcplab("gate", finding["scenario"], *sides, "--generated", 4)
    assert (same.code, same.json["search"]["plans"]) == (0, 4), same
    covered = {each["name"]: each["ran"] / each["functions"] for each in same.json["coverage"]["subsystems"]}
    assert covered["TCP"] > 0.2 > covered["IPVS"]
