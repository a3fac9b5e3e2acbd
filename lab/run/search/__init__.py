"""The search through generated plans for one on which the candidate is worse.

Plans are screened a block at a time. A harmed one is a suspect: it is probed on variants, shrunk, and
confirmed by the judge. Every choice follows from the seed and the results, and none from the wall clock.
"""

import dataclasses
import logging
import math
import time
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from lab.analysis.judge.policy import Policy
from lab.analysis.judge.scenario import apply_policy
from lab.analysis.judge.verdicts import Improvement, ScenarioVerdict, SearchSummary
from lab.evidence.screening import ScreenedPlan
from lab.guest.job.screening import ScreenRequest
from lab.plan.plan import Plan
from lab.results import corpus
from lab.run.listeners import Listener
from lab.run.looks import Judging
from lab.run.options import Options
from lab.run.runner import Runner
from lab.run.screen import BLOCK_PLANS, Screenings
from lab.run.search import finding, harm
from lab.run.search.causes import Cause
from lab.run.search.examiner import Examiner, Suspect
from lab.run.search.probe import screening_seed
from lab.run.search.shared import SharedHarms
from lab.run.search.sporadic import SporadicFaults
from lab.run.search.steering import Drawn, Steering

log = logging.getLogger(__name__)

_VERIFYING_SHARE = 0.08
_SUSPECTS_IN_A_BLOCK, _BLOCKS_BETWEEN_TESTS = 3, 5
_MOST_IMPROVEMENTS = 3


@dataclass(frozen=True, kw_only=True)
class Budget:
    plans: int | None = None
    seconds: float | None = None
    blocks_ahead: int = 2  # that are queued while the last is being read
    least_shared: float = 0.05  # the smallest harm that counts if many plans share it
    exit_first: bool = False
    improvements: bool = False


class _Block(NamedTuple):
    drawn: list[Drawn]
    requests: list[ScreenRequest]
    queued: Screenings


class Search:
    """One search on a runner's two targets. `summary` and `reached` are up to date at any time."""

    def __init__(self, runner: Runner, options: Options, policy: Policy, listener: Listener) -> None:
        seed = options.seed if options.generated_seed is None else options.generated_seed
        self._runner = runner.profiling("baseline", "candidate")
        self._policy, self._listener, self._random = policy, listener, Random(f"search {seed}")
        self._corpus = Path(options.corpus) if options.corpus else None
        self._steering = Steering(seed, corpus.read(self._corpus) if self._corpus else corpus.Corpus())
        self._shared, self._sporadic = SharedHarms(), SporadicFaults()
        self._examiner = Examiner(self._runner, seed, listener.status)
        self._gains: list[Suspect] = []
        self._exact_cpu = all(target.survey.exact_cpu for target in runner.manifest.targets.values())
        self.summary = SearchSummary(seed=seed)
        self.reached: set[str] = set()  # the candidate's functions

    def findings(self, budget: Budget) -> Generator[ScenarioVerdict, None, None]:
        """Yields the verdict on each finding, with the policy applied."""
        ends, left = time.monotonic() + (budget.seconds or math.inf), budget.plans or 2**62
        queued: deque[_Block] = deque()
        try:
            while True:
                while len(queued) < budget.blocks_ahead and left and time.monotonic() < ends:
                    queued.append(self._queue(min(BLOCK_PLANS, left)))
                    left -= len(queued[-1].requests)
                if not queued:
                    break
                suspects = self._read(queued.popleft())
                self._listener.plans_screened(self.summary.plans, budget.plans)
                if not queued or not self.summary.plans % (_BLOCKS_BETWEEN_TESTS * BLOCK_PLANS):
                    suspects += self._shared_suspect(budget.least_shared)
                for verdict in self._follow_up(suspects):
                    yield verdict
                    enough = budget.exit_first and verdict.verdict == "regression"
                    if (hung := self._runner.scheduler.has_hung()) or enough:
                        self.summary.ended_early = "the kernel hung" if hung else "it had found enough"
                        return
            yield from self._sporadic_faults()
            if budget.improvements:
                self._confirm_gains()
        except KeyboardInterrupt:
            yield from (alone for *_, alone in self._seen_once())
            raise
        finally:
            for block in queued:
                block.queued.cancel()
            if self._corpus:
                corpus.write(self._corpus, self._steering.corpus(self._examiner.found))

    def _queue(self, count: int) -> _Block:
        drawn = [self._steering.draw() for _ in range(count)]
        requests = [*map(self._request, drawn)]
        return _Block(drawn, requests, Screenings(self._runner, requests))

    def _request(self, drawn: Drawn) -> ScreenRequest:
        seed, by_chance = screening_seed(self._random), self._random.random() < _VERIFYING_SHARE
        verifies = by_chance if drawn.verifies is None else drawn.verifies
        return ScreenRequest(drawn.draft.plan(), seed, verifies, count_memory=True)

    def _read(self, block: _Block) -> list[Suspect]:
        """Learns from a block, and returns its gravest suspects."""
        results = zip(block.drawn, block.requests, block.queued.result(), strict=True)
        suspects = filter(None, [self._learn(drawn, request.plan, each) for drawn, request, each in results])
        ranked = enumerate(sorted(suspects, key=lambda each: -each.harm / each.least))
        earlier = self._steering.found_earlier
        gravest = [each for rank, each in ranked if rank < _SUSPECTS_IN_A_BLOCK or each.draft in earlier]
        (surplus,), examiner = block.queued.surplus(), self._examiner
        known = examiner.is_known(Cause(harm.LEAK, frozenset(), frozenset([""])))
        if not known and (draft := examiner.prober.leaker([each.draft for each in block.drawn], surplus)):
            gravest.insert(0, Suspect(draft, harm.LEAK, harm.GRAVE, harm.least(harm.LEAK), surplus=surplus))
        return gravest

    def _learn(self, drawn: Drawn, plan: Plan, screened: ScreenedPlan) -> Suspect | None:
        summary, old, new = self.summary, screened.baseline, screened.candidate
        summary.plans += 1
        summary.measured += not old.failure and not new.failure
        summary.different += not old.failure and not screened.same_packets
        self.reached.update(new.profile)
        self._sporadic.add(drawn.draft, screened)
        metrics = [each for each in plan.keeps if self._exact_cpu or each.name != harm.COST]

        def suspect(twins: ScreenedPlan, harms: dict[str, float]) -> Suspect | None:
            if measure := harm.gravest(harms, plan, twins):
                cause = Cause.of(drawn.draft, measure, [twins])
                return Suspect(drawn.draft, measure, harms[measure], harm.least(measure), cause)
            return None

        harms, exchanged = harm.harms(metrics, screened), screened.exchanged()
        if (gain := suspect(exchanged, harm.harms(metrics, exchanged))) and gain.measure not in harm.CHECKS:
            self._gains = sorted([*self._gains, gain], key=lambda each: -each.harm)[: 4 * _MOST_IMPROVEMENTS]
        if drawn.independent:
            self._shared.add(drawn.draft, harms)
        if (found := suspect(screened, harms)) and self._examiner.is_known(found.cause):
            if drawn.parent:
                drawn.parent.drop()
            return None
        lead = self._steering.learn(drawn, plan, screened, harms)
        return found and found._replace(lead=lead)

    def _shared_suspect(self, least: float) -> list[Suspect]:
        shared = next(self._shared.significant(math.log1p(least)), None)
        return [Suspect(shared.draft, shared.measure, shared.typical, 0.7 * shared.typical)] if shared else []

    def _follow_up(self, suspects: list[Suspect]) -> Iterator[ScenarioVerdict]:
        yield from map(self._judged, self._examiner.examine(suspects, self.summary.plans))
        self.summary.dismissed = self._examiner.dismissed

    def _judged(self, found: finding.Finding) -> ScenarioVerdict:
        scenario, listener = found.scenario(self._runner), self._listener
        listener.scenario_found(scenario)
        listener.trials_expected(2 * scenario.plan.trials)
        shares = finding.shares(found.plan, self.summary.plans + self._examiner.prober.screenings)
        judging = Judging(runner=self._runner, policy=self._policy, shares=shares, listener=listener)
        (verdict,) = judging.verdicts([scenario])
        return replace(verdict, source=found.source)

    def _seen_once(self) -> Iterator[tuple[str, finding.Finding, ScenarioVerdict]]:
        """Each sporadic fault that no finding explains: its check, and the verdict on that one trial."""
        for probe, seen in self._sporadic.of_the_candidate():
            if found := self._examiner.as_it_is(probe):
                alone = apply_policy(finding.ID_PREFIX + found.name, [seen], self._policy).verdict
                yield probe.measure, found, replace(alone, description=found.sentence, source=found.source)

    def _sporadic_faults(self) -> Iterator[ScenarioVerdict]:
        for check, found, alone in self._seen_once():
            verdict = self._judged(found)
            again = verdict.verdict == "regression" or any(f.signature == check for f in verdict.findings)
            yield verdict if again else replace(alone, trials=verdict.trials)

    def _confirm_gains(self) -> None:
        """Examines the plans on which the candidate did best, with the targets' roles exchanged."""
        runner, roles = self._runner, {"baseline": "candidate", "candidate": "baseline"}
        manifest = replace(runner.manifest, targets={a: runner.manifest.targets[b] for a, b in roles.items()})
        targets = {a: runner.targets[b] for a, b in roles.items()}
        exchanged = dataclasses.replace(runner, manifest=manifest, targets=targets)
        examiner, improvements = Examiner(exchanged, self.summary.seed, log.debug), self.summary.improvements
        for found in examiner.examine(self._gains, self.summary.plans):
            improvements.append(Improvement(summary=found.sentence, source=found.source))
            if len(improvements) + examiner.dismissed >= _MOST_IMPROVEMENTS:
                break
