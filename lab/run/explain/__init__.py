"""`explain`: names the packet, the function and the setting behind a scenario that did not pass."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from statistics import median

from lab.analysis.explain.explanation import Explanation
from lab.analysis.judge.verdicts import MetricVerdict, ScenarioVerdict
from lab.plan.scenario import Scenario
from lab.results.folder import Captures
from lab.run.explain.experiments import GRAVE_CHECKS, OutOfTime
from lab.run.explain.explainer import Explained, Explainer
from lab.run.listeners import Listener
from lab.run.runner import Runner

_GATE_SECONDS = 75
_UNNOTICED_S = 1e-3  # so that a call of microseconds does not outrank a transfer that lost 100 ms


def _size(metric: MetricVerdict) -> float:
    change = metric.change or 0
    if metric.unit == "s" and (times := [each for each in metric.baseline if each is not None]):
        change *= median(times) / (median(times) + _UNNOTICED_S)
    return abs(math.log(max(1 + change, 1e-3)))


def worst_first(verdicts: Sequence[ScenarioVerdict]) -> list[ScenarioVerdict]:
    """Those that did not pass: regressions first, of those the grave ones, and then the largest."""

    def gravity(verdict: ScenarioVerdict) -> tuple[bool, bool, float]:
        out = max((_size(each) for each in verdict.metrics if each.verdict != "pass"), default=0)
        return (
            verdict.verdict == "regression",
            any(verdict.checks.get(c) == "regression" for c in GRAVE_CHECKS),
            out,
        )

    return sorted(
        (each for each in verdicts if each.verdict != "pass" and each.counts), key=gravity, reverse=True
    )


def explain_all(
    runner: Runner, scenarios: dict[str, Scenario], verdicts: Sequence[ScenarioVerdict], listener: Listener
) -> Iterator[tuple[Explanation, Captures]]:
    """Explains each. The first of several with one cause names the others."""
    explainer, causes = Explainer(runner, listener), list[Explained]()
    for verdict in worst_first(verdicts):
        if verdict.id not in scenarios:  # it raised, or was skipped
            yield Explanation(id=verdict.id, summary=verdict.reasons[0]), {}
            continue
        explained, captures = explainer.explain(scenarios[verdict.id], verdict)
        akin = (
            each
            for each in causes
            if each.cure == explained.cure and explainer.shares_cause(each, explained.failing)
        )
        if first := next(akin, None):
            first.explanation.same_cause.append(verdict.id)
        else:
            causes.append(explained)
        yield explained.explanation, captures


def explain_worst(
    runner: Runner, scenarios: dict[str, Scenario], verdicts: Sequence[ScenarioVerdict], listener: Listener
) -> tuple[Explanation, Captures]:
    """Explains a gate's worst regression in about a minute, and finds the others that have its cause."""
    explainer = Explainer(runner, listener, _GATE_SECONDS)
    worst, *others = (each for each in worst_first(verdicts) if each.id in scenarios)
    explained, captures = explainer.explain(scenarios[worst.id], worst)
    with contextlib.suppress(OutOfTime):
        for other in others:
            if explainer.shares_cause(explained, explainer.failing(scenarios[other.id], other)):
                explained.explanation.same_cause.append(other.id)
    return explained.explanation, captures
