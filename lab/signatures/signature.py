"""A signature names a cause from evidence alone. It never knows which kernel or scenario it is looking at."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec import Struct

from lab.evidence.trial import Trial


class Finding(Struct, kw_only=True):
    signature: str
    summary: str
    evidence: dict[str, Any]
    advice: str


class Sighting(NamedTuple):
    summary: str
    evidence: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Signature:
    name: str
    advice: str
    detect: Callable[[Trial], Sighting | None]

    def search(self, trials: Sequence[Trial]) -> tuple[int, Finding | None]:
        """In how many trials it shows, and a finding with the numbers of the first."""
        hits = [(trial.seed, sighting) for trial in trials if (sighting := self.detect(trial))]
        if not hits:
            return 0, None
        seed, first = hits[0]
        evidence = {"trials_hit": len(hits), "trials": len(trials), "seed": seed, **first.evidence}
        return len(hits), Finding(
            signature=self.name, summary=first.summary, evidence=evidence, advice=self.advice
        )
