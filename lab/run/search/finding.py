"""Turns a shrunken draft into a scenario, and has the real judge confirm it."""

import contextlib
import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from statistics import median

from msgspec.structs import replace

from lab import units
from lab.analysis.judge.policy import Policy
from lab.analysis.judge.verdicts import ScenarioVerdict
from lab.plan.generator import source
from lab.plan.generator.draft import Draft
from lab.plan.metrics import AnyMetric
from lab.plan.plan import Plan
from lab.plan.scenario import Scenario
from lab.run.looks import SEARCH_SHARE, Judging, arms, shares_of
from lab.run.runner import Runner
from lab.run.search import harm
from lab.run.search.probe import Probe

ID_PREFIX = "generated::"
_TOLERANCES_PERCENT = (25, 10, 5, 2, 1)
_TRIALS = 16  # 8 against 8 can never be as unlikely as one in thousands of plans must be
_NAMED_FEATURES = 3
_CHECKS_SAY = {
    "panic": "the kernel panics",
    "hang": "the kernel hangs",
    "missing-feature": "the kernel lacks a feature",
    harm.CORRUPTION: "the bytes received are not the bytes sent",
    harm.LEAK: "kernel memory is not given back",
    harm.ALARM: "the kernel raises an alarm",
}


def _metric(probe: Probe) -> AnyMetric:
    """With the widest usual tolerance that is under two thirds of the effect."""
    metrics = probe.draft.metrics()
    if (metric := next((each for each in metrics if each.name == probe.measure), None)) is None:
        return replace(metrics[0], tolerance="25%")
    sign = -1 if metric.higher_is_better else 1
    fitting = (p for p in _TOLERANCES_PERCENT if sign * math.log1p(sign * p / 100) <= 2 * probe.effect / 3)
    return replace(metric, tolerance=f"{next(fitting, 1)}%")


def _needs(draft: Draft) -> list[str]:
    """The draft's features, which shrinking has shown to be needed. A part's own fields go without saying."""
    words = set()
    for feature in draft.features() - {"Sysctl"}:
        owner, _, field = feature.partition(".")
        if not field or owner == "net":
            words.add(feature)
        elif owner not in draft.features() - {"Datagrams"} and owner not in ("Loss", "Batches"):
            words.add(field)
    return sorted(words, key=str.lower)


def _sentence(probe: Probe) -> str:
    words = _needs(probe.draft)
    needs = " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))
    where = f"With {needs}" if needs else "With no special option"
    if (metric := probe.metric) is None:
        return f"{where}, {_CHECKS_SAY[probe.measure]}."
    sides = zip(*((each.baseline, each.candidate) for each in probe.screened), strict=True)
    values = ([s.values[metric.name] for s in side if metric.name in s.values] for side in sides)
    old, new = (
        units.show(float(f"{median(each):.3g}"), metric.unit) if each else "nothing" for each in values
    )
    stalls = 2 * sum(bool(each.candidate.unfinished) for each in probe.screened) > len(probe.screened)
    if stalls:
        return f"{where}, {f'work that took {old}' if metric.unit == 's' else 'the work'} does not finish."
    return f"{where}, the {metric.name} goes from {old} to {new}."


def _name(probe: Probe, taken: Collection[str]) -> str:
    """From the measure and the features alone, so that another night's search gives it the same one."""
    words = _needs(probe.draft)[:_NAMED_FEATURES]
    name = "_with_".join(filter(None, (probe.measure, "_".join(w.removeprefix("net.ipv4.") for w in words))))
    name = re.sub(r"\W+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).lower()
    return next(
        each for each in (name, *(f"{name}_{n}" for n in range(2, len(taken) + 2))) if each not in taken
    )


@dataclass(frozen=True)
class Finding:
    name: str
    sentence: str
    source: str
    plan: Plan

    @classmethod
    def of(cls, probe: Probe, taken: Collection[str]) -> "Finding":
        name, sentence, metric = _name(probe, taken), _sentence(probe), _metric(probe)
        return cls(
            name,
            sentence,
            source.scenario_file(probe.draft, metric, name, sentence),
            probe.draft.plan(metric),
        )

    def scenario(self, runner: Runner) -> Scenario:
        plan = replace(self.plan, trials=_TRIALS)
        return Scenario(id=ID_PREFIX + self.name, description=self.sentence, arms=arms(plan, runner))


def shares(plan: Plan, plans_tried: int) -> int:
    """As though the judge had seen every plan that was screened, and the search had a tenth of the alpha."""
    return round(shares_of(plan) * max(plans_tried, 1) / SEARCH_SHARE)


def is_confirmed(finding: Finding, probe: Probe, runner: Runner, plans_tried: int) -> bool:
    """Whether the judge fails the candidate on two variants of the plan, and then on the plan itself.

    The judge's trials have no capture, and so other timings than screening's, as a rebuild would give them.
    """

    def regress(scenarios: list[Scenario], alpha_shares: int) -> bool:
        judging = Judging(runner=runner, policy=Policy(), shares=alpha_shares)
        with contextlib.closing(judging.verdicts(scenarios)) as verdicts:
            return all(map(_is_regression, verdicts))

    harmed = (each for each, found in zip(probe.variants, probe.harms, strict=True) if found > 0)
    # From the end, where those with other sizes are among them.
    plans = [replace(each.plan(*finding.plan.keeps), most_trials=16) for each in list(harmed)[:-3:-1]]
    variants = [Scenario(id="variant", description="", arms=arms(plan, runner)) for plan in plans]
    return regress(variants, shares_of(finding.plan)) and regress(
        [finding.scenario(runner)], shares(finding.plan, plans_tried)
    )


def _is_regression(verdict: ScenarioVerdict) -> bool:
    """A setting that the candidate refuses fails every scenario, and says nothing of this one."""
    return any(found == "regression" for check, found in verdict.checks.items() if check != "settings")
