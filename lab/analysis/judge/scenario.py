"""The verdict on one scenario: every check is run, and then the policy is applied to their results."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from lab import units
from lab.analysis import signatures, stats
from lab.analysis.judge import checks, images, leaks, metrics, settings, twins, work
from lab.analysis.judge.contrasts import contrasts
from lab.analysis.judge.measurement import Evidence
from lab.analysis.judge.policy import Policy
from lab.analysis.judge.verdicts import CheckResult, ScenarioVerdict, worst
from lab.analysis.signatures import bimodal, kernel_warning
from lab.analysis.stats.exact import rate_bounds
from lab.plan.plan import Plan

SUITE_ALPHA = 0.01  # the chance of a false regression, over all of a gate's scenarios and looks
_EXPLAINING_ALPHA = 0.01  # for a signature that only explains a regression, and decides nothing

Check = Callable[[Evidence], Iterator[CheckResult]]


def _of_trials(check: Check) -> Check:
    """Wraps a check that compares trials: it needs some on every side, and a failed link voids it."""

    def run(evidence: Evidence) -> Iterator[CheckResult]:
        if evidence.cut_short and not all(side.trials for side in (*evidence.references, evidence.candidate)):
            return
        for result in check(evidence):
            if evidence.timing_in_doubt and result.verdict != "pass":  # `checks.links` holds the scenario
                metric = result.metric and replace(result.metric, verdict="inconclusive")
                yield CheckResult("pass", result.reason, metric=metric)
            else:
                yield result

    return run


CHECKS: dict[str, Check] = {
    "failures": checks.failures,
    "corruption": checks.corruption,
    "leaks": leaks.given_back,
    "kernel log": checks.kernel_log,
    "settings": settings.built_as_asked,
    "images": images.alike,
    "preconditions": checks.preconditions,
    "metrics": _of_trials(metrics.kept),
    "finished": work.finished,
    "work": _of_trials(work.amounts),
    "twins": _of_trials(twins.far_worse),
    "signatures": _of_trials(checks.forbidden_signatures),
    "links": checks.links,
    "cpu": checks.cpu,
}


class Judgement(NamedTuple):
    verdict: ScenarioVerdict  # the answer so far
    wants_more: bool  # whether more trials could still change it


def tolerances(scenario: str, plan: Plan, policy: Policy) -> dict[str, float]:
    """Each metric's tolerance. One that the lab adds allows as much as the plan's own on that workload."""
    found = {metric.name: policy.tolerance_for(scenario, metric) for metric in plan.keeps}
    for metric in twins.unasked_metrics(plan):
        rule = policy.rule_for(scenario, metric.name)
        shares = [units.fraction(share) for share in (metric.tolerance, rule and rule.share) if share]
        for own in plan.keeps:
            if own.of not in (None, metric.of) or own.unit in ("segments", "x", "%"):
                continue
            factor = 1 / (1 - found[own.name]) if own.higher_is_better else 1 + found[own.name]
            if not metric.higher_is_better:
                shares.append(factor - 1)
            elif own.higher_is_better:  # a lower rate delivers less by a deadline; more time never does
                shares.append(1 - 1 / factor)
        found.setdefault(metric.name, min(max(shares), 0.99) if metric.higher_is_better else max(shares))
    return found


def judge(scenario: str, evidence: Evidence, policy: Policy) -> Judgement:
    results = [replace(result, check=name) for name, check in CHECKS.items() for result in check(evidence)]
    if (
        evidence.plan.known_fault
        and [side.mostly_unfinished for _, side in evidence.compared()] == [True] * 2
    ):
        said = "both targets have the known fault that this scenario is about"
        results = [replace(each, reason=said, skips=True) if each.waivable else each for each in results]
    verdict, wants_more = apply_policy(scenario, results, policy)
    verdict.trials = len(evidence.candidate.trials)
    verdict.unfinished = len(evidence.candidate.unfinished())
    if not evidence.cut_short:
        _describe(verdict, evidence)
    return Judgement(verdict, wants_more)


def apply_policy(scenario: str, results: list[CheckResult], policy: Policy) -> Judgement:
    """Drops the results that a rule of the policy excuses. The worst of the rest is the verdict."""
    verdict = ScenarioVerdict(id=scenario, verdict="pass")
    standing, waiver = [], policy.waives(scenario)
    for result in results:
        verdict.metrics += filter(None, [result.metric])
        verdict.findings += filter(None, [result.finding])
        verdict.console = result.console or verdict.console
        accepted = result.finding and policy.accepts(scenario, result.finding)
        if result.verdict == "pass":
            verdict.notes += filter(None, [result.reason])
            standing.append(result)
        elif accepted and result.finding:
            verdict.notes.append(f"{result.finding.signature} is accepted {accepted}")
        elif result.waivable and waiver:
            verdict.notes += [result.reason, f"waived {waiver}"]
            verdict.waived = True
        else:
            standing.append(result)
    for metric in verdict.metrics:
        if accepted := policy.accepted_metric(scenario, metric.name):
            verdict.notes.append(f"{metric.name} may be up to {accepted.up_to} worse {accepted}")

    verdict.verdict = worst(["pass", *(result.verdict for result in standing)])
    verdict.waived &= verdict.verdict == "pass"
    failing = [result for result in standing if result.verdict != "pass"]
    verdict.skipped = bool(failing) and all(result.skips for result in failing)
    verdict.checks = {result.check: result.verdict for result in sorted(failing, key=_gravity)}
    verdict.reasons = list(dict.fromkeys(each.reason for each in sorted(failing, key=_gravity, reverse=True)))
    verdict.notes = list(dict.fromkeys(verdict.notes))
    # Even where something else keeps it from a pass, more trials may yet turn a suspicion into a regression.
    hopeless = verdict.verdict in ("regression", "error") or any(r.check == "failures" for r in results)
    return Judgement(verdict, not hopeless and any(result.wants_more for result in standing))


def excused(verdict: ScenarioVerdict, policy: Policy) -> ScenarioVerdict:
    """Applies the policy to a scenario that never came to a plan, because it was skipped or raised."""
    waivable = verdict.verdict == "inconclusive"
    results = [
        CheckResult(verdict.verdict, reason, "declaration", waivable=waivable, skips=verdict.skipped)
        for reason in verdict.reasons
    ]
    return replace(apply_policy(verdict.id, results, policy).verdict, description=verdict.description)


def _gravity(result: CheckResult) -> int:
    return ("inconclusive", "error", "regression").index(result.verdict)


def _describe(verdict: ScenarioVerdict, evidence: Evidence) -> None:
    """Adds what does not affect the verdict: what a pass leaves open, and what may explain a failure."""
    baseline, candidate = evidence.baseline, evidence.candidate
    unseen = rate_bounds(0, verdict.trials, stats.PASS_RISK)[1]
    verdict.unexcluded_rate = max([unseen, *(metric.unexcluded_rate or 0 for metric in verdict.metrics)])
    for role, side in evidence.compared():
        kernels = side.blocks[0].kernels if side.blocks else {}
        if len(set(kernels.values())) > 1:
            hosts = ", ".join(f"{host} ran {release}" for host, release in kernels.items())
            verdict.notes.append(f"on the {role}, {hosts}")
    doubted = {metric.name for metric in verdict.metrics if metric.verdict != "pass" or not baseline}
    if baseline or bimodal.SIGNATURE.name not in evidence.plan.never:
        shapes = (
            bimodal.search(candidate.trials, each) for each in evidence.plan.keeps if each.name in doubted
        )
        verdict.findings += filter(None, shapes)
    if baseline is None:
        return
    verdict.twins = twins.count(evidence)
    if verdict.verdict == "regression" and verdict.checks.keys() - {"settings", "images"}:
        verdict.moved = contrasts(baseline, candidate)
        catalogue = signatures.catalogue()
        for name in sorted(catalogue.keys() - {*evidence.plan.never, kernel_warning.SIGNATURE.name}):
            rates, finding = checks.frequency(catalogue[name], baseline, candidate, _EXPLAINING_ALPHA)
            if finding and rates.verdict == "regression":
                verdict.findings.append(finding)
