"""Tells whether two harmful drafts have one cause: by what they need, and the marks that the harm leaves."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lab.analysis.signatures import kernel_warning
from lab.evidence.screening import ScreenedPlan
from lab.plan.generator.draft import Draft
from lab.run.search import harm

_RISERS, _FEWEST_INSTRUCTIONS = 4, 30
_AKIN, _ALIKE = 0.2, 0.5  # of the marks are shared, if one draft needs all that the other does, and if not


def marks_of(screened: ScreenedPlan, measure: str) -> Iterator[str]:
    """What the kernel said, the functions that rose most, or the counters that doubled or halved."""
    old, new = screened.baseline, screened.candidate
    if measure in harm.CHECKS:
        alarm = kernel_warning.search(new.kernel_log, old.kernel_log)
        said = new.failure.message if new.failure else alarm.summary if alarm else ""
        module = re.search(r"no module for (\S+),", said)  # whichever command asked for it
        yield module[1] if module else re.sub(r"\w*\d\w*", "", said)
    elif measure == harm.COST:
        rises = Counter(new.profile)
        rises.subtract(old.profile)
        yield from (name for name, _ in rises.most_common(_RISERS))
    else:
        for name in (name for name in old.counters | new.counters if not name.endswith("Octets")):
            before, after = old.counters.get(name, 0), new.counters.get(name, 0)
            if 2 * min(before, after) < max(before, after):
                yield f"{'more' if after > before else 'fewer'} {name}"


@dataclass(frozen=True)
class Cause:
    kind: str  # a check, the cost, or "time" for every other metric
    features: frozenset[str]
    marks: frozenset[str]

    @classmethod
    def of(cls, draft: Draft, measure: str, screened: Sequence[ScreenedPlan]) -> "Cause":
        """Its marks are those that most of these screenings have."""
        seen = Counter(mark for each in screened for mark in marks_of(each, measure))
        marks = frozenset(mark for mark, count in seen.items() if 2 * count > len(screened))
        return cls(measure if measure in (*harm.CHECKS, harm.COST) else "time", draft.features(), marks)

    def explains(self, other: "Cause") -> bool:
        within = self.features <= other.features or other.features <= self.features
        if self.kind != other.kind:  # as when a stall costs instructions too
            metrics = self.kind not in harm.CHECKS and other.kind not in harm.CHECKS
            return metrics and bool(self.features) and self.features <= other.features and self.kind == "time"
        shared, every = self.marks & other.marks, self.marks | other.marks
        if self.kind in harm.CHECKS:
            return shared == every
        if not self.marks or not other.marks:
            return within and (bool(self.features) or not every)
        overlap = len(shared) / (min(len(self.marks), len(other.marks)) if within else len(every))
        return overlap >= (_AKIN if within else _ALIKE)
