"""How much worse the candidate did in one screened plan: for each metric, and for each check of the judge.

A harm is the logarithm of a ratio, so that those of different plans compare. Below 0 it is a gain.
"""

import math
from collections.abc import Iterator, Sequence

from lab.analysis.judge import checks
from lab.analysis.signatures import kernel_warning
from lab.evidence.screening import ScreenedPlan
from lab.plan.metrics import Metric
from lab.plan.plan import Plan

GRAVE = 3.0  # the harm of a failed check, and the most that a metric's counts
CORRUPTION, LEAK, ALARM = "corruption", "leak", "kernel-warning"
CHECKS = ("panic", "hang", "missing-feature", CORRUPTION, LEAK, ALARM)
COST = "cost of a byte"

_LEAST_COST, _LEAST_OTHER = math.log(1.06), math.log(1.15)  # each a little beyond the finding's tolerance
_BY_CHANCE = 2.5  # times those, where twins may differ for no reason
_OF_ONE_PACKET = "p99"  # in a small plan, whose slowest packet may only have drawn the longest delay
# Smaller losses are the cost of single system calls and interrupts, which fall where they may.
_LEAST_LOSS_S, _LEAST_INSTRUCTIONS, _FEW_DATAGRAMS_PERCENT = 2e-4, 20_000, 2


def least(measure: str) -> float:
    """The harm from which one plan is a suspect."""
    return _LEAST_COST if measure == COST else _LEAST_OTHER


def is_chancy(plan: Plan) -> bool:
    """Whether twins differ by chance: netem draws the kernel's own random numbers, which no two share."""
    return any(link.draws_in_netem for link in plan.network.links)


def _of_metric(metric: Metric, screened: ScreenedPlan) -> float | None:
    old, new = (side.values.get(metric.name) for side in (screened.baseline, screened.candidate))
    if old is not None and screened.candidate.unfinished:  # however soon it gave up
        return GRAVE
    if old is None or new is None:
        return None
    if metric.unit == "%":
        old, new = old + _FEW_DATAGRAMS_PERCENT, new + _FEW_DATAGRAMS_PERCENT
    if metric.unit == "s" and abs(new - old) < _LEAST_LOSS_S:
        return 0
    if metric.name == COST and abs(screened.candidate.instructions - screened.baseline.instructions) < (
        _LEAST_INSTRUCTIONS
    ):
        return 0
    worse, better = (old, new) if metric.higher_is_better else (new, old)
    if not worse or not better:
        return math.copysign(GRAVE, worse - better) * (worse != better)
    return max(min(math.log(worse / better), GRAVE), -GRAVE)


def _of_checks(screened: ScreenedPlan) -> Iterator[str]:
    old, new = screened.baseline, screened.candidate
    if new.failure and new.failure.kind != "lab":
        yield "missing-feature" if new.failure.kind == "command" else new.failure.kind
    if kernel_warning.search(new.kernel_log, old.kernel_log):
        yield ALARM
    if any(map(checks.damage, new.streams)) and not any(map(checks.damage, old.streams)):
        yield CORRUPTION


def harms(metrics: Sequence[Metric], screened: ScreenedPlan) -> dict[str, float]:
    """By the name of the metric or check. A plan that the baseline cannot finish has no metric."""
    if screened.baseline.failure:
        return {}
    found = dict.fromkeys(_of_checks(screened), GRAVE)
    if not screened.baseline.unfinished and not screened.candidate.failure:
        measured = ((metric.name, _of_metric(metric, screened)) for metric in metrics)
        found |= {name: harm for name, harm in measured if harm is not None}
    return found


def gravest(found: dict[str, float], plan: Plan, screened: ScreenedPlan) -> str | None:
    """The measure to follow up, if any is harmed enough. A cost is often only the result of the others."""

    def margin(measure: str) -> float:
        return _BY_CHANCE if is_chancy(plan) or (measure == COST and not screened.same_packets) else 1

    telling = (name for name in found if not (is_chancy(plan) and name.startswith(_OF_ONE_PACKET)))
    enough = {name: found[name] for name in telling if found[name] >= margin(name) * least(name)}
    first = [name for name in enough if name != COST and 2 * enough[name] >= max(enough.values())]
    return next(iter(first or enough), None)
