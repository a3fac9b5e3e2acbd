"""Chooses the plans to screen next: new ones, and ones near those that showed something."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random
from statistics import mean, stdev
from typing import NamedTuple

from lab.evidence.screening import ScreenedPlan, Screening
from lab.plan.generator.draft import Draft
from lab.plan.generator.drawing import Generator
from lab.plan.plan import Plan
from lab.results.corpus import Corpus
from lab.run.search import harm
from lab.run.search.causes import marks_of

_CORPUS_SHARE, _MOST_LEADS, _BEST_LEADS = 1 / 3, 600, 10
_LEAST_NEAR, _MOST_NEAR = 0.15, 0.6  # of the plans, with only weak leads and with strong ones
# What makes a plan worth following.
_NOVELTY, _CHANGED_CODE, _OTHER_PACKETS, _HARM = 1.0, 2.5, 2.5, 6.0
_FAINT_HARM, _TELLING_HARM, _USUAL_INSTRUCTIONS = 0.01, 0.3, 8e6
_FEW_LOSSES = 6
_ALWAYS, _FEWEST_RUNS = 0.9, 4
_ONE_SIDED_REPEATS = 10  # of a mark that always goes one way, which tire the search as one of noise does
_FAILURES_TO_BAN = 2


def _promise(found: float) -> float:
    """Twins are so alike that a faint harm already shows the way to a larger one."""
    return _HARM * min(math.log(max(found / _FAINT_HARM, 1), _TELLING_HARM / _FAINT_HARM), 1)


def _chaos(screened: ScreenedPlan) -> float:
    """From 1 up. Once twins have parted, each loss meets another packet, and helps or harms by chance."""
    losses = sum(count for name, count in screened.baseline.counters.items() if name.endswith(" drops"))
    return 1 if screened.same_packets else math.sqrt(1 + losses / _FEW_LOSSES)


@dataclass(eq=False)
class Lead:
    """A screened draft that is worth looking near. Each look makes it less so."""

    draft: Draft
    curiosity: float  # for what it reached, and how it differed
    promise: float  # for its harm
    looks: int = 0

    @property
    def weight(self) -> float:
        return ((self.curiosity + self.promise) / (1 + self.looks / 4)) ** 3

    def reconsider(self, harms: Sequence[float]) -> None:
        """From the harms of its variants. One that comes now and then may come always, nearby."""
        sure = mean(harms) - stdev(harms) / math.sqrt(len(harms)) / 2
        self.promise = _promise(sure) * (min(harms) > -max(harms) / 3)
        self.curiosity *= 1 if self.promise else 0.5

    def drop(self) -> None:
        self.curiosity = self.promise = _NOVELTY / 100


class Drawn(NamedTuple):
    draft: Draft
    parent: Lead | None = None
    independent: bool = False  # of all that came before
    verifies: bool | None = None  # its bytes, at the price of its figures. None leaves that to chance


def _sights(screening: Screening) -> Iterator[str]:
    """What a trial reached: functions, states, and counters by their order of size."""
    yield from screening.profile
    yield from screening.states
    yield from (f"{name} {value.bit_length() // 2}" for name, value in screening.counters.items())


class Steering:
    def __init__(self, seed: int, corpus: Corpus) -> None:
        self._banned: set[str] = set()
        self._generator, self._random = Generator(seed, self._banned), Random(f"steering {seed}")
        self.found_earlier = corpus.found
        self._again = [Drawn(each, verifies=verifies) for verifies in (False, True) for each in corpus.found]
        self._waiting = self._random.sample(corpus.leads, len(corpus.leads))
        self._leads: list[Lead] = []
        self._seen: set[str] = set()
        self._failed, self._worked = Counter[str](), set[str]()
        self._plans, self._marks, self._opposites = 0, Counter[str](), Counter[str]()
        self._kinds = Counter[frozenset[str]]()
        # Of the twins with the same packets: how many ran each function, and its rises less its falls.
        self._alike, self._ran, self._rose = 0, Counter[str](), Counter[str]()

    def draw(self) -> Drawn:
        random = self._random
        if self._again:
            return self._again.pop(0)
        if self._waiting and random.random() < _CORPUS_SHARE:
            return Drawn(self._waiting.pop())
        weights = [lead.weight for lead in self._leads]
        strongest = min(sum(heapq.nlargest(_BEST_LEADS, weights)) / _HARM**3, 1)
        if not weights or random.random() > _LEAST_NEAR + (_MOST_NEAR - _LEAST_NEAR) * strongest:
            return Drawn(self._generator.fresh(), independent=True)
        (lead,) = random.choices(self._leads, weights)
        lead.looks += 1
        return Drawn(self._generator.near(lead.draft), lead)

    def corpus(self, found: Sequence[Draft]) -> Corpus:
        """What a later search should start from: the latest findings and the likeliest leads first."""
        leads = [lead.draft for lead in sorted(self._leads, key=lambda lead: -lead.weight)]
        return Corpus([*found, *self.found_earlier], leads + self._waiting)

    def learn(self, drawn: Drawn, plan: Plan, screened: ScreenedPlan, harms: dict[str, float]) -> Lead | None:
        old, features = screened.baseline, drawn.draft.features()
        if old.failure:
            self._blame(features - self._worked)
            return None
        self._worked |= features
        sights = {*_sights(screened.candidate)} - self._seen
        self._seen |= sights
        curiosity = _NOVELTY * min(len(sights) / 4, 1) * min(self._plans / 100, 1)
        curiosity += _CHANGED_CODE * self._rare_changed_code(screened)
        self._plans += 1
        if not (chancy := harm.is_chancy(plan)):
            curiosity += _OTHER_PACKETS * self._rare_difference(screened) / _chaos(screened)
        # With other packets, a cost follows from them.
        telling = (name for name in harms if name != harm.COST or screened.same_packets)
        scaled = [harms[name] / harm.least(name) * harm.least("") for name in telling] or [0]
        if drawn.parent and min(scaled) < -harm.least(""):  # chaos helps as often as it harms
            drawn.parent.promise /= 3
        net = max(scaled) + min(*scaled, 0)
        promise = _promise(net) / (6 if chancy else _chaos(screened))
        # Many leads of one kind share what one alone would get.
        self._kinds[features] += 1
        scale = (0.3 if old.unfinished else 1) / self._kinds[features] ** 0.35
        scale /= max(old.instructions / _USUAL_INSTRUCTIONS, 1) ** 0.25
        if scale * (curiosity + promise) < _NOVELTY / 4:
            return None
        self._leads.append(lead := Lead(drawn.draft, scale * curiosity, scale * promise))
        if len(self._leads) > _MOST_LEADS:
            self._leads.remove(min(self._leads, key=lambda each: each.weight))
        return lead

    def _blame(self, untried: frozenset[str]) -> None:
        """Leaves out a feature that the baseline keeps failing on, as for a module that it lacks."""
        if len(untried) == 1:
            self._failed.update(untried)
            self._banned.update(name for name in untried if self._failed[name] >= _FAILURES_TO_BAN)

    def _rare_difference(self, screened: ScreenedPlan) -> float:
        """From 0 to 1: whether the twins differ, and in a way that chance does not.

        Chance soon repeats itself, and moves a counter either way. A cause moves it the same way each time.
        """
        if screened.same_packets:
            return 0
        marks = ["packets", *marks_of(screened, "")]
        self._marks.update(marks)
        self._opposites.update(["packets", *marks_of(screened.exchanged(), "")])
        seen = ((self._marks[mark], self._opposites[mark]) for mark in marks)
        return 1 / math.sqrt(min(min(n, 1 + 2 * against + n / _ONE_SIDED_REPEATS) for n, against in seen))

    def _rare_changed_code(self, screened: ScreenedPlan) -> float:
        """From 0 to 1: whether the plan ran a function that differs between the targets, and few plans run.

        A function differs if its instructions go the same way nearly whenever it runs with the same packets.
        """
        old, new = screened.baseline.profile, screened.candidate.profile
        changes = {name: new.get(name, 0) - old.get(name, 0) for name in old.keys() | new.keys()}
        if screened.same_packets:
            self._alike += 1
            self._ran.update(changes.keys())
            self._rose.update({name: 1 if change > 0 else -1 for name, change in changes.items() if change})
        changed = (
            name
            for name, change in changes.items()
            if change and abs(self._rose[name]) >= max(_ALWAYS * self._ran[name], _FEWEST_RUNS)
        )
        return max((1 - self._ran[name] / self._alike for name in changed), default=0)
