"""The search stays near differences that have a cause, and tires of those of chance."""

from random import Random

import pytest

from lab.evidence.screening import ScreenedPlan, Screening
from lab.plan.generator.drawing import Generator
from lab.results.corpus import Corpus
from lab.run.search import harm
from lab.run.search.steering import Drawn, Steering


def last_curiosity(twins):
    """For the last of 200 plans, of which every tenth is `twins(sign)`, with a sign that is drawn."""
    steering, generator, random = Steering(1, Corpus()), Generator(1), Random(1)
    drafts = (draft for draft in iter(generator.fresh, None) if not harm.is_chancy(draft.plan()))
    for number, draft in zip(range(1, 201), drafts, strict=False):
        alike = ScreenedPlan(baseline=Screening(), candidate=Screening())
        screened = alike if number % 10 else twins(random.choice((-1, 1)))
        lead = steering.learn(Drawn(draft), draft.plan(), screened, {})
    return lead.curiosity if lead else 0


def function_moves(by):
    return ScreenedPlan(baseline=Screening(profile={"f": 50}), candidate=Screening(profile={"f": 50 + by}))


def counter_moves(by):
    new = Screening(packets="b", counters={"C": 99 if by > 0 else 1})
    return ScreenedPlan(baseline=Screening(packets="a", counters={"C": 8}), candidate=new)


@pytest.mark.parametrize("moves", [function_moves, counter_moves])
@pytest.mark.parametrize("way", [-1, 1])
def test_what_always_moves_one_way_is_followed_and_what_moves_either_way_is_not(moves, way):
    assert last_curiosity(lambda _: moves(way)) > 1.2
    assert last_curiosity(moves) < 0.9
