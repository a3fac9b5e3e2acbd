"""How many modes a sample has, and which trials belong to each."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from lab.stats.rounding import spread_ties
from lab.stats.sample import Floats, Values, as_sample, differ_by, median
from lab.stats.valleys import find_gap, find_valley

MIN_SEPARATION = 0.01

_FEWEST_VALUES = 6
_FEWEST_MEMBERS = 3
_SMALLEST_OVERLAPPING_SHARE = 0.05
_MOST_VALUES = 4000


@dataclass(frozen=True)
class Mode:
    """`center` is the median of the mode's values, and `members` are their indices."""

    center: float
    share: float
    members: tuple[int, ...]


def find_modes(values: Values, *, min_separation: float = MIN_SEPARATION) -> tuple[Mode, ...]:
    """The modes in ascending order. Every value belongs to one: a stray joins the nearest.

    Clusters whose centres are closer than `min_separation`, a fraction, count as one mode.
    """
    sample = as_sample(values, "the sample")
    if not len(sample):
        return ()
    order = np.argsort(sample, kind="stable")
    ordered = sample[order]
    edges = [0, *_cuts(ordered, min_separation), len(ordered)]
    edges = _merge_close(ordered, _merge_strays(ordered, edges), min_separation)
    return tuple(
        Mode(
            median(ordered[start:end]), (end - start) / len(ordered), tuple(sorted(order[start:end].tolist()))
        )
        for start, end in pairwise(edges)
    )


def _cuts(ordered: Floats, min_separation: float) -> list[int]:
    """Split at the clearest gap or valley, then look again in each part."""
    if not differ_by(ordered[0], ordered[-1], min_separation):
        return []
    # Twelve digits are more than any measurement has, and leave out what arithmetic did to equal values.
    scaled = (ordered / np.abs(ordered).max()).round(12)
    kept = np.linspace(0, len(ordered) - 1, min(len(ordered), _MOST_VALUES)).round().astype(int)
    smooth = spread_ties(scaled)[kept]
    fewest = max(_FEWEST_MEMBERS, math.ceil(_SMALLEST_OVERLAPPING_SHARE * len(smooth)))
    cuts = set()
    parts = [(0, len(smooth))]
    while parts:
        start, end = parts.pop()
        part = smooth[start:end]
        if len(part) < _FEWEST_VALUES or not differ_by(part[0], part[-1], min_separation):
            continue
        below = find_gap(part) or find_valley(part, fewest)
        if below:
            cut = start + below
            cuts.add(int(np.searchsorted(scaled, (smooth[cut - 1] + smooth[cut]) / 2)))
            parts += [(start, cut), (cut, end)]
    return sorted(cuts - {0, len(ordered)})


def _merge_strays(ordered: Floats, edges: list[int]) -> list[int]:
    """Join each part that is too small for a mode to its nearer neighbour."""
    edges = list(edges)
    while len(edges) > 2:
        sizes = np.diff(edges)
        part = int(sizes.argmin())
        if sizes[part] >= _FEWEST_MEMBERS:
            break
        inner = [place for place in (part, part + 1) if 0 < place < len(edges) - 1]
        del edges[min(inner, key=lambda place: ordered[edges[place]] - ordered[edges[place] - 1])]
    return edges


def _merge_close(ordered: Floats, edges: list[int], min_separation: float) -> list[int]:
    """Join neighbours that are too close to tell apart, the closest first."""
    edges = list(edges)
    while True:
        centers = [median(ordered[start:end]) for start, end in pairwise(edges)]
        close = [
            (round((high - low) / np.abs(ordered).max(), 12), place)
            for place, (low, high) in enumerate(pairwise(centers), start=1)
            if not differ_by(low, high, min_separation)
        ]
        if not close:
            return edges
        del edges[min(close)[1]]
