"""The experiments that explain one scenario, and that tell whether another has the same cause."""

import math
import time
from typing import NamedTuple

from msgspec.structs import replace

from lab import units
from lab.analysis.explain import functions, packets, sentences
from lab.analysis.explain.explanation import Explanation
from lab.analysis.judge.verdicts import ScenarioVerdict, has_hung
from lab.evidence.trial import Trial
from lab.plan.events import Capture
from lab.plan.metrics import ConnectTime, Instructions
from lab.plan.scenario import Scenario
from lab.results.folder import Captures
from lab.run.explain import settings
from lab.run.explain.bisect_command import bisect_command
from lab.run.explain.experiments import CHECKS_OF_PACKETS, Failing, OutOfTime, Undecided
from lab.run.explain.summary import summary
from lab.run.listeners import Listener
from lab.run.runner import Runner

_SAMPLES, _FINEST_SAMPLES_S, _MOST_CAPTURED_HOSTS = 60, 1e-3, 8
_ALIKE_RISES = 0.7
_ROLES = ("baseline", "candidate")
_OF_MANY_CAUSES = {"bimodal", "outlier", "missing-feature", "not-measured"}  # signatures


class Explained(NamedTuple):
    failing: Failing
    explanation: Explanation
    cure: list[settings.Difference]


class Explainer:
    """Experiments on a run's two targets."""

    def __init__(self, runner: Runner, listener: Listener, seconds: float = math.inf) -> None:
        self._runner, self._listener = runner.profiling("baseline", "candidate"), listener
        self._ends = time.monotonic() + seconds
        self._differences = settings.differences(runner)
        self._cures: list[settings.Difference] = []

    def failing(self, scenario: Scenario, verdict: ScenarioVerdict) -> Failing:
        return Failing(self._runner, scenario.plan, verdict, self._ends)

    def explain(self, scenario: Scenario, verdict: ScenarioVerdict) -> tuple[Explained, Captures]:
        self._listener.status(f"explaining {verdict.id}")
        failing, found = self.failing(scenario, verdict), Explanation(id=verdict.id, summary="")
        in_a_host = ""
        cure: list[settings.Difference] | None = []
        captures: Captures = {}
        runs = not any(target.survey.failure for target in self._runner.manifest.targets.values())
        try:
            if runs and failing.checks and not has_hung(verdict):  # each experiment would take a watchdog
                if failing.checks & CHECKS_OF_PACKETS:
                    twins = self._packets(failing, found)
                    captures = {role: trial.captures for role, trial in zip(_ROLES, twins, strict=False)}
                    if twins and isinstance(failing.metric, ConnectTime):
                        in_a_host = sentences.late_connect(*twins)
                cost = self._functions(failing, found)
                in_a_host = cost if isinstance(failing.metric, Instructions) else in_a_host
                cure = self._settings(failing, found, scenario)
                self._flames(failing, found)
        except OutOfTime:
            found.notes.append("The gate had no time for the rest. `tcplab explain` does it all.")
        found.summary = summary(failing, found, in_a_host, compared=any(captures.values()))
        return Explained(failing, found, cure or []), captures

    def _packets(self, failing: Failing, found: Explanation) -> tuple[Trial, ...]:
        """Fills in the divergence, and returns the twins that show it."""
        plan, targets = failing.plan, self._runner.targets
        plain = failing.measured("baseline", failing.start(targets["baseline"], 1)).trials
        every_s = max(plain[0].duration_s / _SAMPLES, _FINEST_SAMPLES_S) if plain else math.inf
        ends = {host for each in plan.workloads for host in each.hosts(plan.network)}
        hosts = [host for host in plan.network.hosts if host in ends][:_MOST_CAPTURED_HOSTS]
        events = (
            *(each for each in plan.events if not isinstance(each, Capture)),
            *(Capture(on=h, inside=True) for h in hosts),
        )
        finer = f"{min(every_s, units.seconds(plan.sample_every)) * 1e6:.0f}us"
        started = {
            role: failing.start(
                targets[role], failing.trials, replace(plan, events=events, sample_every=finer)
            )
            for role in targets
        }
        old, new = (failing.measured(role, started[role]).trials for role in _ROLES)
        if not (pairs := list(zip(old, new, strict=False))):
            return ()
        twins = _most_telling(failing, pairs)
        found.divergence = packets.divergence(*twins)
        if failing.metric and failing.trials < 5 and failing.shows_in(started["candidate"]) is False:
            found.notes.append(
                "With a capture running the candidate does better, so its packets may not show why."
            )
        return twins

    def _functions(self, failing: Failing, found: Explanation) -> str:
        """Fills in the profiles, and returns a sentence on them."""
        targets, scheduler = self._runner.targets, self._runner.scheduler
        started = {role: failing.start(targets[role], min(failing.trials, 8)) for role in targets}
        (old,), (new,) = (
            [b.profile for b in failing.measured(role, started[role]).blocks] for role in _ROLES
        )
        if not old or not new:
            exact = all(target.survey.exact_cpu for target in self._runner.manifest.targets.values())
            why = (
                "a guest was lost"
                if exact
                else "this QEMU takes no plugins, or the kernel maps no shared memory"
            )
            found.notes.append(f"No function is named, as {why}.")
            return ""
        before, after = (scheduler.functions(targets[role]) for role in _ROLES)
        found.functions = functions.by_function(old, new, before | after)
        found.subsystems = functions.by_subsystem(old, new, before | after)
        found.only_baseline, found.only_candidate = (
            functions.only_in(old, new, after),
            functions.only_in(new, old, before),
        )
        return functions.sentence(
            found.functions, found.subsystems, old, {n: s for n, s in before.items() if n in after}
        )

    def _settings(
        self, failing: Failing, found: Explanation, scenario: Scenario
    ) -> list[settings.Difference] | None:
        try:
            cure = settings.guilty(failing, self._differences, self._cures)
        except Undecided:
            found.bisect = bisect_command(self._runner, scenario, failing.verdict)
            found.notes.append("It comes and goes with the timing, so no setting can be blamed.")
            return None
        if cure is None:
            found.notes.append(
                f"It did not fail again in {failing.trials} trials, so no setting could be tried."
            )
        elif cure:
            found.settings, self._cures = [each.setting for each in cure], cure
        else:
            found.bisect = bisect_command(self._runner, scenario, failing.verdict)
            tried = (
                f"Of the settings that differ ({len(self._differences):,}), none"
                if self._differences
                else "No setting differs, so none"
            )
            found.notes.append(f"{tried} cures it.")
        return cure

    def _flames(self, failing: Failing, found: Explanation) -> None:
        if found.functions and isinstance(failing.metric, Instructions) and time.monotonic() < self._ends:
            seed, targets = self._runner.manifest.seed, self._runner.targets
            old, new = [self._runner.scheduler.stacks(failing.plan, targets[role], seed) for role in _ROLES]
            found.flames = functions.flames(old.result(), new.result())

    def shares_cause(self, first: Explained, other: Failing) -> bool:
        """By experiment if a setting is the cause. Otherwise by a finding, or by like rises or counters."""
        mine, theirs = first.failing.verdict, other.verdict
        if {f.summary for f in mine.findings} & {f.summary for f in theirs.findings}:
            return True
        if first.cure:
            cured = settings.without(self._runner.targets["candidate"], first.cure)
            try:
                if not other.checks or other.fails_on(cured):
                    return False
                other.try_placebo()
            except Undecided:
                return False
            return True
        if {f.signature for f in mine.findings} & {f.signature for f in theirs.findings} - _OF_MANY_CAUSES:
            return True
        costs = [isinstance(each.metric, Instructions) for each in (first.failing, other)]
        if all(costs):
            self._functions(other, light := Explanation(id=theirs.id, summary=""))
            return functions.likeness(first.explanation.subsystems, light.subsystems) >= _ALIKE_RISES and (
                functions.likeness(first.explanation.functions, light.functions) >= _ALIKE_RISES / 2
            )
        moved = [
            {line.partition(":")[0] for line in each.moved if line.startswith("Tcp")}
            for each in (mine, theirs)
        ]
        return not any(costs) and len(moved[0] & moved[1]) >= max(2, 2 * len(moved[0] | moved[1]) / 3)


def _most_telling(failing: Failing, pairs: list[tuple[Trial, Trial]]) -> tuple[Trial, Trial]:
    """The twins that differ as most do or, if few are bad, those that differ most."""

    def loss(twins: tuple[Trial, Trial]) -> float:
        old, new = (failing.metric.measure(t) if failing.metric else t.duration_s for t in twins)
        if old is None or new is None or (twins[1].unfinished() and not twins[0].unfinished()):
            return math.inf if new is None or old is not None else 0
        return (old - new if failing.metric and failing.metric.higher_is_better else new - old) / (old or 1)

    ranked = sorted(pairs, key=loss)
    return (
        ranked[len(ranked) // 2] if 2 * loss(ranked[len(ranked) // 2]) >= loss(ranked[-1]) > 0 else ranked[-1]
    )
