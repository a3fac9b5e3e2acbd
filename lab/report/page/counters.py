"""The kernel's counters that differ between two sets of trials, summed over the hosts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import median

Counters = Mapping[str, Mapping[str, int]]  # of one trial: host, then nstat's name

_SMALLEST_MOVE = 0.01  # the difference of two medians over their sum


def _summed(trial: Counters) -> Counter[str]:
    total: Counter[str] = Counter()
    for values in trial.values():
        total.update(values)
    return total


def differences(before: Sequence[Counters], after: Sequence[Counters]) -> list[tuple[str, float, float]]:
    """Names and medians of those whose ranges do not overlap, so not chance. The largest moves come first."""
    old, new = [*map(_summed, before)], [*map(_summed, after)]
    moves = []
    for name in {name for trial in (*old, *new) for name in trial}:
        was, now = [trial[name] for trial in old], [trial[name] for trial in new]
        if max(was) < min(now) or max(now) < min(was):
            a, b = median(was), median(now)
            # The 10 keeps a move from 0 to 1 behind one from 3 to 600.
            if abs(b - a) >= _SMALLEST_MOVE * (a + b):
                moves.append((-abs(b - a) / (abs(a) + abs(b) + 10), name, a, b))
    return [(name, a, b) for _, name, a, b in sorted(moves)]
