"""Measures a draft's harm on plans that differ a little from it, each on a fresh seed.

TCP under loss is chaotic. On a cliff, a few more instructions tip every seed the same way, but no change
of the delay, rates and sizes leaves the plan on it.
"""

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from random import Random
from statistics import median_low

from lab.analysis.judge.leaks import FREED_LAZILY
from lab.evidence.screening import ScreenedPlan
from lab.guest.job.screening import ScreenRequest
from lab.plan.generator.draft import Draft
from lab.plan.generator.drawing import Generator
from lab.plan.metrics import Metric
from lab.run.runner import Runner
from lab.run.screen import BLOCK_PLANS, Screenings
from lab.run.search import harm

log = logging.getLogger(__name__)

_LEAKED_OBJECTS, _LEAKED_PAGES = 24, 300  # by one plan, or one block


def screening_seed(random: Random) -> int:
    """No gate has a seed this large, so the judge's trials are always fresh."""
    return 2**62 + random.getrandbits(60)


@dataclass(frozen=True)
class Probe:
    """What a draft's variants showed of one measure."""

    draft: Draft
    measure: str
    variants: list[Draft]
    screened: list[ScreenedPlan]
    harms: list[float]
    grown: frozenset[str] = frozenset()  # the kinds of memory that seem to leak

    def __str__(self) -> str:
        return " ".join(f"{found:+.2f}" for found in self.harms)

    @property
    def effect(self) -> float:
        """The harm that half of the variants reach, or more."""
        return median_low(self.harms)

    @property
    def metric(self) -> Metric | None:
        return next((metric for metric in self.draft.metrics() if metric.name == self.measure), None)

    def holds(self, least: float) -> bool:
        """Whether two thirds of the variants are harmed, and hardly any is helped."""
        harmed, helped = sum(h >= least for h in self.harms), sum(h <= -least for h in self.harms)
        return harmed >= math.ceil(2 * len(self.harms) / 3) and helped <= len(self.harms) // 8


class Prober:
    def __init__(self, runner: Runner, seed: int) -> None:
        self.runner, self.screenings = runner, 0
        self._generator, self._random = Generator(f"variants {seed}"), Random(f"seeds {seed}")
        self._filling = Counter[str]()

    def _leaking(self, surplus: dict[str, int]) -> set[str]:
        return {
            name
            for name, count in surplus.items()
            if count - 2 * self._filling[name]
            >= (_LEAKED_PAGES if name.startswith("pages") else _LEAKED_OBJECTS)
        }.difference(FREED_LAZILY)

    def excuse(self, probe: Probe, surplus: Mapping[str, int]) -> None:
        """The judge found that these are caches that fill once. From now on they must grow twice as much."""
        self._filling |= Counter({name: surplus.get(name, 0) for name in probe.grown})

    def probe(self, wanted: Sequence[tuple[Draft, str]], count: int) -> list[Probe]:
        """`count` variants of each draft. Only every fourth has other sizes, which a fault may need exact."""
        wanted = [(draft, draft.own_measure(measure)) for draft, measure in wanted]
        variants = [[self._generator.nudged(d, sizes=n % 4 == 3) for n in range(count)] for d, _ in wanted]
        measures = [measure for _, measure in wanted for _ in range(count)]
        requests = [
            ScreenRequest(each.plan(), screening_seed(self._random), m == harm.CORRUPTION, m == harm.LEAK)
            for each, m in zip(chain.from_iterable(variants), measures, strict=True)
        ]
        # Most alarms print once a boot, and memory is counted by the block.
        alone = harm.LEAK in measures or harm.ALARM in measures
        queued = Screenings(self.runner, requests, 1 if alone else BLOCK_PLANS)
        screened, surplus = queued.result(), queued.surplus()
        self.screenings += len(requests)
        grown = [self._leaking(surplus[at]) if m == harm.LEAK else set() for at, m in enumerate(measures)]
        found = [
            harm.GRAVE * bool(grown[at])
            if measure == harm.LEAK
            else harm.harms(requests[at].plan.keeps, screened[at]).get(measure, 0)
            for at, measure in enumerate(measures)
        ]
        parts = (slice(at * count, (at + 1) * count) for at in range(len(wanted)))
        return [
            Probe(*each, its, screened[part], found[part], frozenset().union(*grown[part]))
            for each, its, part in zip(wanted, variants, parts, strict=True)
        ]

    def leaker(self, drafts: Sequence[Draft], surplus: dict[str, int]) -> Draft | None:
        """If a block's surplus looks like a leak, one of its drafts that leaks, found by halving it."""
        if not self._leaking(surplus):
            return None
        log.debug("a block left %s", Counter(surplus).most_common(3))
        while len(drafts) > 1:
            size = math.ceil(len(drafts) / 2)
            requests = [
                ScreenRequest(d.plan(), screening_seed(self._random), count_memory=True) for d in drafts
            ]
            halves = Screenings(self.runner, requests, size).surplus()
            self.screenings += len(requests)
            if not any(map(self._leaking, halves)):
                return None
            most = max(halves, key=lambda half: (bool(self._leaking(half)), max(half.values(), default=0)))
            drafts = drafts[:size] if most is halves[0] else drafts[size:]
        return drafts[0]
