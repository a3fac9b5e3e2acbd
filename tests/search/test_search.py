"""The search finds what is planted in a made-up kernel, once, and nothing where there is only noise."""

import math
import re
from pathlib import Path
from random import Random

import pytest

from lab import (
    Bottleneck,
    Bulk,
    Finishes,
    Goodput,
    InputError,
    Listener,
    Options,
    Store,
    compare,
    make_plan,
    units,
)
from lab.evidence.screening import ScreenedPlan, Screening
from lab.guest.job import commands
from lab.plan.generator.draft import Draft
from lab.plan.workloads import Connections, Datagrams
from lab.results import corpus
from lab.run.hunt import document, hunt
from lab.run.options import Request
from lab.run.search.causes import Cause

WRITTEN = make_plan(
    Bottleneck(), Bulk(sender="server", receiver="client", size=1), given=Finishes(), keeps=Goodput()
)


def sockets(plan):
    return [end for each in plan.workloads if isinstance(each, Connections) for end in each.ends]


def has_sndbuf(plan):
    return any(end.sndbuf for end in sockets(plan))


def loses(plan):
    return any(link.loss for link in plan.network.links)


@pytest.fixture
def hunting(tmp_path, kernels):
    def run(plans=240, listener=None, **options):
        request = Request(
            command="gate", baseline="old", candidate="new", generated=plans, results=tmp_path, **options
        )
        return hunt(request, None, tmp_path / "out", listener or Listener())

    return run


def test_a_fault_that_needs_two_features_is_one_finding_with_just_those(kernels, hunting, tmp_path):
    kernels.fault = lambda plan, _: has_sndbuf(plan) and loses(plan) and kernels.effect(3, counter="TcpExtA")
    run = hunting(480)
    (finding,) = document(run).findings
    assert (run.verdict, run.search.plans, finding.metric) == ("regression", 480, "completion time")
    assert finding.summary.startswith("With loss and sndbuf, the completion time goes from 50")
    assert finding.change == pytest.approx(2, rel=0.01)
    assert finding.scenario == str(tmp_path / "out/test_completion_time_with_loss_sndbuf.py")
    assert hunting(480).scenarios[0].source == run.scenarios[0].source


def test_two_causes_are_two_findings_and_a_gain_fails_nothing(kernels, hunting):
    def fault(plan, _):
        if has_sndbuf(plan):
            return kernels.effect(3, counter="TcpExtA")
        if any(end.rcvbuf for end in sockets(plan)):
            return kernels.effect(2, counter="TcpExtB")
        return loses(plan) and kernels.effect(0.4, counter="TcpExtC")

    kernels.fault = fault
    run = hunting()
    assert sorted(each.id.rpartition("_")[2] for each in run.scenarios) == ["rcvbuf", "sndbuf"]
    assert ["loss" in each.summary.partition(",")[0] for each in run.search.improvements] == [True]
    kernels.fault = lambda plan, _: loses(plan) and kernels.effect(0.4)
    assert hunting(48).verdict == "pass"


@pytest.mark.parametrize("short", ["main", "rival"])
def test_a_short_workload_that_suffers_beside_a_long_one_is_found(kernels, hunting, short):
    kernels.effect_of = lambda *_: kernels.effect(only=short)
    kernels.fault = lambda plan, _: len(plan.workloads) > 1 and kernels.effect(3, only=short)
    (finding,) = document(hunting(96)).findings
    assert finding.summary.startswith(f"With a rival, the completion time of {short} goes from 50")


@pytest.mark.parametrize(("module", "same"), [("sch_cake", True), ("sch_sfq", False)])
def test_a_missing_module_is_one_cause_whichever_command_asks_for_it(module, same):
    def cause(doing, module):
        failure = commands.failure(doing, 256, "Error: Specified qdisc kind is unknown.", [module])
        screened = ScreenedPlan(baseline=Screening(), candidate=Screening(failure=failure))
        return Cause.of(Draft(topology="Cable", steps=()), "missing-feature", [screened])

    first = cause("on client\ntc qdisc replace dev eth0 root cake besteffort", "sch_cake")
    assert first.explains(cause("on switch\ntc qdisc replace dev eth1 parent 1: other", module)) == same


def test_a_cliff_and_chaos_are_no_findings(kernels, hunting):
    def cliff(plan, _):  # every seed tips the same way, until a delay or a rate changes
        links = [(units.seconds(link.delay), link.rate) for link in plan.network.links]
        return Random(str(links)).random() < 0.1 and kernels.effect(4)

    for fault in (cliff, lambda _, seed: kernels.effect(math.exp(Random(-seed - 1).gauss(0, 0.5)))):
        kernels.fault = fault
        run = hunting()
        assert (run.verdict, run.scenarios) == ("pass", [])
        assert run.search.different > 10


def test_what_only_screening_sees_is_dismissed_by_the_judge(kernels, hunting):
    kernels.fault, kernels.in_judged_trials = lambda plan, _: has_sndbuf(plan) and kernels.effect(3), False
    run = hunting(48)
    assert (run.verdict, run.search.dismissed > 0) == ("pass", True)


@pytest.mark.parametrize(("dearer", "verdict"), [(1.03, "regression"), (1.005, "pass")])
def test_a_small_cost_that_all_plans_share_counts(kernels, hunting, dearer, verdict):
    kernels.fault = lambda *_: kernels.effect(dearer=dearer)
    run = hunting(120)
    assert (run.verdict, [each.id for each in run.scenarios]) == (
        verdict,
        ["generated::cost_of_a_byte"] * (verdict != "pass"),
    )


def test_work_that_fails_early_is_a_finding_unless_it_does_on_both(kernels, hunting):
    kernels.fault = lambda plan, _: has_sndbuf(plan) and kernels.effect(0.95, error="ECONNRESET")
    (finding,) = document(hunting(96)).findings
    assert re.fullmatch(r"With sndbuf, work that took 50\S* ms does not finish\.", finding.summary)
    kernels.effect_of = lambda *_: kernels.effect(error="ECONNRESET")
    assert hunting(96).scenarios == []


def test_a_panic_is_a_finding_with_no_metric(kernels, hunting):
    kernels.fault = lambda plan, _: has_sndbuf(plan) and kernels.effect(panics=True)
    (finding,) = document(hunting(96)).findings
    assert (finding.summary, finding.metric) == ("With sndbuf, the kernel panics.", None)


@pytest.mark.parametrize(
    ("effect", "signature"),
    [({"panics": True}, "panic"), ({"logs": ("<4>WARNING: at tcp_x",)}, "kernel-warning")],
)
def test_a_grave_fault_that_one_trial_showed_is_no_pass_unless_the_baseline_has_it(
    kernels, hunting, effect, signature
):
    def rarely(seed):
        return Random(seed).random() < 0.05 and kernels.effect(**effect)

    kernels.fault, kernels.in_judged_trials = lambda _, seed: rarely(seed), False
    run = hunting(96)
    assert (run.verdict, [each.signature for each in run.scenarios[0].findings]) == (
        "inconclusive",
        [signature],
    )
    assert len(document(run).findings) == 1
    kernels.effect_of = lambda target, seed: target.spec == "old" and rarely(seed + 1)
    assert hunting(96).verdict == "pass"


class Interrupts(Listener):
    def plans_screened(self, done, total):
        if done > 200:
            raise KeyboardInterrupt


def test_an_interrupted_hunt_keeps_a_panic_that_one_trial_showed(kernels, hunting):
    panics = iter([True])
    kernels.fault = lambda *_: next(panics, False) and kernels.effect(panics=True)
    run = hunting(10_000, Interrupts())
    (finding,) = document(run).findings
    assert (run.verdict, finding.summary.endswith("the kernel panics.")) == ("inconclusive", True)
    assert "lab.check(" in Path(finding.scenario).read_text()


def test_an_interrupted_hunt_keeps_what_it_found(kernels, hunting, tmp_path):
    kernels.fault = lambda plan, _: has_sndbuf(plan) and kernels.effect(3)
    run = hunting(10_000, Interrupts(), corpus=tmp_path / "corpus.json")
    assert (run.verdict, run.search.ended_early) == ("regression", "it was interrupted")
    assert len(list((tmp_path / "out").iterdir())) == 1
    kernels.fault = lambda *_: None
    assert hunting(10_000, Interrupts()).verdict == "inconclusive"


def test_a_gate_fails_on_a_generated_plan_until_the_policy_accepts_it(kernels, tmp_path):
    def gate(**options):
        return compare(WRITTEN, "old", "new", Options(generated=96, **options), listeners=[Store(tmp_path)])

    assert (gate().verdict, gate().search.plans) == ("pass", 96)
    kernels.fault = lambda plan, _: has_sndbuf(plan) and kernels.effect(1.6)
    run = gate()
    assert [(each.id, each.verdict) for each in run.scenarios] == [
        ("plan", "pass"),
        ("generated::completion_time_with_sndbuf", "regression"),
    ]
    rule = 'scenario = "generated::*_with_sndbuf"\nmetric = "*"\nreason = "known"\nexpires = 2999-01-01'
    for limit, verdict in (("70%", "pass"), ("50%", "regression")):
        (tmp_path / "policy.toml").write_text(f'[[accept]]\n{rule}\nup_to = "{limit}"\n')
        run = gate(policy=tmp_path / "policy.toml")
        assert (run.verdict, run.search.plans) == (verdict, 96)


def test_a_finding_that_fills_the_cpu_can_be_accepted(kernels, tmp_path):
    def fault(plan, _):
        if all(isinstance(each, Datagrams) for each in plan.workloads):
            return kernels.effect(1.6, cpu_share=1)
        return None

    def gate(**options):
        return compare(WRITTEN, "old", "new", Options(generated=96, **options))

    kernels.fault = fault
    (found,) = [each for each in gate().scenarios if each.verdict != "pass"]
    assert [(each.name, each.cpu_bound) for each in found.metrics] == [("goodput", True)]
    rule = 'scenario = "generated::*"\nmetric = "*"\nup_to = "50%"\nreason = "known"\nexpires = 2999-01-01'
    (tmp_path / "policy.toml").write_text(f"[[accept]]\n{rule}\n")
    assert gate(policy=tmp_path / "policy.toml").verdict == "pass"


def test_a_pass_says_what_it_covered(kernels):
    coverage = compare(WRITTEN, "old", "new").coverage
    assert (coverage.ran, coverage.functions) == (1, 3)
    assert [(each.name, each.ran, each.functions) for each in coverage.subsystems] == [
        ("TCP", 1, 2),
        ("UDP", 0, 1),
    ]


def test_the_next_search_goes_on_from_the_corpus(kernels, hunting, tmp_path):
    path, screened = tmp_path / "corpus.json", []
    kernels.fault = lambda plan, _: screened.append(plan) or (has_sndbuf(plan) and kernels.effect(1.05))
    hunting(96, corpus=path)
    kept = corpus.read(path).leads
    assert 0 < sum(has_sndbuf(draft.plan()) for draft in kept) == len(kept)
    screened.clear()
    hunting(48, corpus=path, seed=2)
    assert any(draft.plan() in screened for draft in kept)


@pytest.mark.parametrize(("effect", "many", "few"), [({"slower": 3}, 96, 1), ({"corrupts": True}, 240, 2)])
def test_what_one_night_found_every_later_night_finds(kernels, hunting, tmp_path, effect, many, few):
    path = tmp_path / "corpus.json"
    kernels.fault = fault = lambda plan, _: has_sndbuf(plan) and kernels.effect(**effect)
    assert (hunting(few, seed=2).verdict, hunting(many, corpus=path).verdict) == ("pass", "regression")
    kernels.fault = lambda *_: None
    assert hunting(24, corpus=path, seed=3).verdict == "pass"
    kernels.fault = fault
    assert {hunting(few, corpus=path, seed=night).verdict for night in range(2, 14)} == {"regression"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "truncated"),
        ('{"format": 2, "plans": []}', "format 2"),
        ('{"format": 1, "plans": [{"topology": "Ring", "steps": []}]}', "no topology 'Ring'"),
        ('{"format": 1, "plans": [{"topology": "Cable", "steps": []}]}', "no workload"),
    ],
)
def test_a_damaged_corpus_is_refused_and_left_alone(hunting, tmp_path, text, cause):
    (path := tmp_path / "corpus.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        hunting(corpus=path)
    assert path.read_text() == text


def test_twins_with_the_same_packets_need_five_trials_and_others_eight(kernels):
    assert compare(WRITTEN, "old", "new").scenarios[0].trials == 5
    assert compare(WRITTEN, "old", "new", Options(trials=8)).scenarios[0].trials == 8
    kernels.fault = lambda _, seed: seed % 10 == 3 and kernels.effect(counter="TcpExtA")
    assert compare(WRITTEN, "old", "new").scenarios[0].trials == 8
    kernels.fault = lambda *_: kernels.effect(2)
    worse = compare(WRITTEN, "old", "new").scenarios[0]
    assert (worse.verdict, worse.trials) == ("regression", 8)


def test_a_cache_that_fills_is_taken_for_a_leak_only_once(kernels, hunting):
    """Every plan seems to leak on a kernel that is only just started. The judge's trials do not."""
    screen = kernels.screen

    def with_a_cache(requests, target, on_plan):
        block = screen(requests, target, on_plan)
        block.grown["vma_lock"] = 100 * (target.spec == "new")
        return block

    kernels.screen = with_a_cache
    listener, said = Listener(), []
    listener.status = said.append
    assert ((run := hunting(listener=listener)).verdict, run.search.dismissed) == ("pass", 1)
    assert said
    assert not [line for line in said if "shrinking" in line]
    kernels.fault = lambda plan, _: has_sndbuf(plan) and kernels.effect(leaks=50)
    assert hunting().search.dismissed == 2  # another kind of memory is still followed up
