"""Whether a slow mode is new, or holds more of the trials than it did."""

from dataclasses import dataclass

import numpy as np

from lab.stats.differences import Differences
from lab.stats.effect import PASS_RISK, Effect, Verdict
from lab.stats.modes import MIN_SEPARATION, find_modes
from lab.stats.phrases import signed_percent, span
from lab.stats.rates import Counts
from lab.stats.scores import Scores

_URGENCY = {"regression": 0, "inconclusive": 1, "pass": 2}


@dataclass(frozen=True)
class _Border:
    """Between two modes: the trials beyond it, and how much worse they are than those before it."""

    counts: Counts
    depth: Differences


def judge_slow_mode(scores: Scores, alpha: float) -> Effect:
    """The modes are found with both sides pooled, blind to the side, which keeps Fisher's test exact."""
    borders = _borders(scores)
    if not borders:
        return Effect("slow mode", 0.0, (0.0, 0.0), "pass", "the candidate shows no slow mode")
    judged = [(_verdict(border, scores.margin, alpha / count), border) for count, border in borders]
    verdict, border = min(judged, key=lambda pair: (_URGENCY[pair[0]], pair[1].counts.p_value))
    depth = scores.change(border.depth.median())
    interval = scores.interval(border.depth.at_least(PASS_RISK), border.depth.at_most(PASS_RISK))
    summary = f"a slow mode at {signed_percent(depth)} ({span(interval)}) holds {border.counts}"
    return Effect("slow mode", depth, interval, verdict, summary)


def _verdict(border: _Border, margin: float, alpha: float) -> Verdict:
    grown = border.counts.p_value <= alpha
    if grown and border.depth.at_least(min(alpha, PASS_RISK)) > margin:
        return "regression"
    if (grown or border.counts.is_suspicious) and border.depth.median() > margin:
        return "inconclusive"
    return "pass"


def _borders(scores: Scores) -> list[tuple[int, _Border]]:
    """Each border that has a candidate trial beyond it, with the number of borders that share `alpha`."""
    baseline, candidate = scores.baseline, scores.candidate
    modes = find_modes(
        np.concatenate([baseline.values, candidate.values]),
        min_separation=max(MIN_SEPARATION, scores.tolerance / 2),
    )
    slowness = np.empty(len(baseline) + len(candidate), dtype=int)
    for place, mode in enumerate(reversed(modes) if scores.higher_is_better else modes):
        slowness[list(mode.members)] = place
    old, new = slowness[: len(baseline)], slowness[len(baseline) :]

    borders = []
    for place in range(1, len(modes)):
        if old.min() >= place or new.max() < place:
            continue
        # Depth runs between the nearest modes. Otherwise two modes that both moved a little would look new.
        before = baseline.scores[old == old[old < place].max()]
        beyond = candidate.scores[new == new[new >= place].min()]
        counts = Counts(int((old >= place).sum()), len(old), int((new >= place).sum()), len(new))
        borders.append((len(modes) - 1, _Border(counts, Differences(before, beyond))))
    return borders
