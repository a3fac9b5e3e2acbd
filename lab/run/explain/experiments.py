"""Runs a failing scenario again with something changed, and says whether it still fails."""

import dataclasses
import math
import time
from collections.abc import Sequence
from concurrent.futures import Future
from functools import cached_property
from statistics import median

from lab.analysis import stats
from lab.analysis.judge import scenario as judge
from lab.analysis.judge import twins
from lab.analysis.judge.alike import GLANCE_TRIALS
from lab.analysis.judge.measurement import Evidence, Measurement
from lab.analysis.judge.verdicts import ScenarioVerdict
from lab.errors import LabError
from lab.evidence.block import Block
from lab.plan.metrics import Metric
from lab.plan.plan import Plan
from lab.run.runner import Runner
from lab.run.scheduler import BlockRequest, blocks_of
from lab.targets import Target
from lab.targets.sysctl import Setting

GRAVE_CHECKS = {"failures", "corruption", "kernel log", "leaks"}
CHECKS_OF_PACKETS = {"metrics", "work", "finished", "twins", "signatures"}
_PLACEBO_SYSCTL, _PLACEBO_PARAMETER = Setting("kernel/domainname", "placebo", optional=True), "placebo.on=1"
_CLEAR_MAJORITY = 0.75


class OutOfTime(Exception):
    """A gate's explanation has had its time."""


class Undecided(Exception):
    """An experiment neither failed nor passed."""


class Failing:
    """A scenario that did not pass, and the runner on which to experiment with it."""

    def __init__(self, runner: Runner, plan: Plan, verdict: ScenarioVerdict, ends: float = math.inf) -> None:
        self.runner, self.plan, self.verdict, self._ends = runner, plan, verdict, ends
        self._baselines: dict[int, Measurement] = {}
        failed = [each for each in verdict.metrics if each.verdict == verdict.verdict and each.baseline]
        self.worst = max(
            failed, key=lambda each: abs(each.change or math.inf) / (each.tolerance or 1), default=None
        )
        known = {metric.name: metric for metric in (*twins.unasked_metrics(plan), *plan.keeps)}
        self.metric: Metric | None = known.get(self.worst.name) if self.worst else None

    @cached_property
    def _midpoint(self) -> float | None:
        """Between the two sides' values, if a few trials tell on which side of it a target is."""
        if not self.worst or not self.metric:
            return None
        old, new = (
            sorted(v for v in side if v is not None) for side in (self.worst.baseline, self.worst.candidate)
        )
        if not old or not new:
            return None
        low, high = (new, old) if self.metric.higher_is_better else (old, new)
        middle = (
            math.sqrt(median(low) * median(high)) if median(low) > 0 else (median(low) + median(high)) / 2
        )
        return middle if low[-1 - len(low) // 8] < middle < high[len(high) // 8] else None

    @property
    def trials(self) -> int:
        """That an experiment needs. A fault that strikes now and then needs as many as showed it."""
        if self._midpoint is not None:
            return 3
        return GLANCE_TRIALS if self.verdict.trials <= 16 and not self.worst else min(self.verdict.trials, 32)

    def start(self, target: Target, trials: int, plan: Plan | None = None) -> list[Future[Block]]:
        if time.monotonic() > self._ends:
            raise OutOfTime
        blocks = blocks_of(self.runner.manifest.seed, 0, trials)
        return self.runner.scheduler.submit(
            [
                BlockRequest(self.verdict.id, "", plan or self.plan, target, seeds, quiet=True)
                for seeds in blocks
            ]
        )

    def measured(self, role: str, started: Sequence[Future[Block]]) -> Measurement:
        """With the survey of the run's own target, so that only the trials differ."""
        stored = self.runner.manifest.targets[role]
        side = Measurement([each.result() for each in started], stored.survey, stored.settings)
        if side.failure and side.failure.kind == "lab":
            raise LabError(f"an experiment on {self.verdict.id} was lost: {side.failure.message}")
        return side

    def _baseline(self, trials: int) -> Measurement:
        if trials not in self._baselines:
            started = self.start(self.runner.targets["baseline"], trials)
            self._baselines[trials] = self.measured("baseline", started)
        return self._baselines[trials]

    def fails_on(self, target: Target) -> bool:
        """A few trials mostly tell. If they do not, it takes as many as the gate did."""
        for trials in sorted({self.trials, max(self.trials, self.verdict.trials)}):
            if (fails := self.shows_in(self.start(target, trials))) is not None:
                return fails
        raise Undecided

    def try_placebo(self) -> None:
        """Raises `Undecided` if a setting that does nothing cures it too.

        Merely writing one, or booting anew, can change which thread the scheduler runs first.
        """
        old, new = self.runner.targets["baseline"], self.runner.targets["candidate"]
        cmdline = (*new.cmdline, *[_PLACEBO_PARAMETER] * (old.cmdline != new.cmdline))
        if not self.fails_on(
            dataclasses.replace(new, sysctls=(*new.sysctls, _PLACEBO_SYSCTL), cmdline=cmdline)
        ):
            raise Undecided

    def shows_in(self, started: Sequence[Future[Block]]) -> bool | None:
        side = self.measured("candidate", started)
        if side.failure and side.failure.kind == "skipped":
            return None
        if self._midpoint is not None and self.metric:
            return self._by_majority(side, self.metric, self._midpoint)
        policy, name = self.runner.manifest.policy, self.verdict.id
        baseline = self._baseline(sum(len(block.seeds) for block in side.blocks))
        evidence = Evidence(
            plan=self.plan,
            baseline=baseline,
            candidate=side,
            alpha=stats.DEFAULT_ALPHA,
            tolerances=judge.tolerances(name, self.plan, policy),
        )
        checks = judge.judge(name, evidence, policy).verdict.checks
        found = {checks[check] for check in self.checks & checks.keys()}
        if "regression" in found:
            return True
        if not found or self._are_twins(baseline, side):
            return False
        return True if self.verdict.verdict in found else None

    def _by_majority(self, side: Measurement, metric: Metric, midpoint: float) -> bool | None:
        """A trial with no value is not cured, nor is one that gives up where the baseline does not."""
        must_finish = side.unfinished() and not self._baseline(self.trials).unfinished()
        cured = sum(
            value is not None
            and (value < midpoint) != metric.higher_is_better
            and not (must_finish and trial.unfinished())
            for trial, value in zip(side.trials, side.values(metric), strict=True)
        )
        most = _CLEAR_MAJORITY * len(side.trials)
        if len(side.trials) - cured >= most:
            return True
        return False if cured >= most else None

    def _are_twins(self, old: Measurement, new: Measurement) -> bool:
        """However much the seeds differ, each gives both sides the same value."""
        if not self.metric or not self.worst or len(old.trials) != len(new.trials):
            return False
        pairs = zip(old.values(self.metric), new.values(self.metric), strict=True)
        return all(math.isclose(a or 0, b or 0, rel_tol=self.worst.tolerance / 2) for a, b in pairs)

    @property
    def checks(self) -> set[str]:
        """Those that decided the verdict, and that trials can change."""
        decisive = {check for check, found in self.verdict.checks.items() if found == self.verdict.verdict}
        return decisive - {"settings", "images"}
