"""Where a series steps to a new level and stays there."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import stdtrit

from lab.stats.sample import Floats, Values, as_sample, differ_by, median
from lab.stats.spikes import noise, remove_spikes

MIN_CHANGE = 0.01
SHORTEST_LEVEL = 3

_FALSE_CHANGE_RISK = 0.002
_STEP_OVER_SLOPE = 0.35


@dataclass(frozen=True)
class Change:
    """`index` is the first point after the change; `before` and `after` are the medians of the two levels."""

    index: int
    before: float
    after: float


def find_changes(values: Values, *, min_change: float = MIN_CHANGE) -> tuple[Change, ...]:
    """Steps of at least `min_change`, a fraction, that last three points or more. A slope is not a step."""
    series = as_sample(values, "the series")
    if len(series) < 2 * SHORTEST_LEVEL or series.min() == series.max():
        return ()
    scaled = (series / np.abs(series).max()).round(12)
    steady = remove_spikes(scaled)
    edges = _propose((steady - median(steady)) / noise(scaled))
    while len(edges) > 2:
        support = [
            _support(steady[start:end], scaled[start:end], middle - start, len(series), min_change)
            for start, middle, end in zip(edges, edges[1:], edges[2:], strict=False)
        ]
        if min(support) >= 1:
            break
        del edges[support.index(min(support)) + 1]
    levels = [median(series[start:end]) for start, end in pairwise(edges)]
    return tuple(Change(index, *pair) for index, pair in zip(edges[1:], pairwise(levels), strict=False))


def _propose(standardised: Floats) -> list[int]:
    """The edges of the levels by PELT, with a penalty low enough to offer too many."""
    import ruptures  # It takes over a second to import, and a gate never needs it.

    search = ruptures.KernelCPD(kernel="linear", min_size=SHORTEST_LEVEL).fit(standardised)
    return [0, *map(int, search.predict(pen=2.5 * math.log(len(standardised))))]


def _support(steady: Floats, raw: Floats, before: int, length: int, min_change: float) -> float:
    """1 or more where a step after `before` points fits far better than a level, and better than a slope."""
    count = len(steady)
    if not differ_by(median(raw[:before]), median(raw[before:]), min_change):
        return 0.0
    level, time, step = np.ones(count), np.arange(count), np.arange(count) >= before
    stepped = _misfit(steady, level, step)
    both = _misfit(steady, level, step, time)
    floor = 1e-18 * count
    needed = float(stdtrit(count - 2, _FALSE_CHANGE_RISK / 2 / length)) ** 2
    over_level = (_misfit(steady, level) - stepped) / (stepped / (count - 2) + floor)
    over_slope = (_misfit(steady, level, time) - both) / (both / (count - 3) + floor)
    return round(min(over_level, over_slope / _STEP_OVER_SLOPE) / needed, 6)


def _misfit(values: Floats, *terms: np.typing.ArrayLike) -> float:
    """The sum of squares that a least-squares fit of `terms` leaves."""
    design = np.column_stack(terms).astype(float)
    return float(np.square(values - design @ np.linalg.lstsq(design, values, rcond=None)[0]).sum())
