"""Follows a suspect up: probes it on variants, shrinks it, and has the judge confirm it."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from lab.plan.generator.draft import Draft
from lab.run.runner import Runner
from lab.run.search import finding, harm
from lab.run.search.causes import Cause
from lab.run.search.finding import Finding
from lab.run.search.probe import Probe, Prober
from lab.run.search.shrink import shrink
from lab.run.search.steering import Lead

log = logging.getLogger(__name__)

_GLANCE, _VARIANTS = 2, 8


class Suspect(NamedTuple):
    draft: Draft
    measure: str
    harm: float
    least: float  # that counts
    cause: Cause | None = None  # as far as one trial shows it
    lead: Lead | None = None
    surplus: Mapping[str, int] = {}  # of a leak: what its block left


class Examiner:
    """It remembers the causes that it has found, so that each is one finding."""

    def __init__(self, runner: Runner, seed: int, say: Callable[[str], None]) -> None:
        self.prober, self._say = Prober(runner, seed), say
        self.dismissed = 0
        self.found: list[Draft] = []
        self._known: list[Cause] = []
        self._names: list[str] = []

    def is_known(self, cause: Cause | None) -> bool:
        return cause is not None and any(known.explains(cause) for known in self._known)

    def examine(self, suspects: Sequence[Suspect], plans: int) -> Iterator[Finding]:
        """`plans` have been screened so far."""
        glances = self.prober.probe([(each.draft, each.measure) for each in suspects], _GLANCE)
        for suspect, glance in zip(suspects, glances, strict=True):
            if self.is_known(suspect.cause):
                continue
            probe = self._in_full(glance) if glance.holds(suspect.least) else glance
            log.debug("%s of %s: %s", probe.measure, sorted(probe.draft.features()), probe)
            if suspect.lead:
                suspect.lead.reconsider(probe.harms)
            if not probe.holds(suspect.least):
                continue
            if found := self._pursue(probe, suspect, plans):
                yield found
            if suspect.lead:
                suspect.lead.drop()

    def _in_full(self, probe: Probe) -> Probe:
        count = _GLANCE if probe.measure in harm.CHECKS else _VARIANTS  # no chance brings a panic
        return self.prober.probe([(probe.draft, probe.measure)], count)[0]

    def _pursue(self, probe: Probe, suspect: Suspect, plans: int) -> Finding | None:
        if self.is_known(Cause.of(probe.draft, probe.measure, probe.screened)):
            return None
        # Most leaks are caches that fill, which the judge tells far sooner than shrinking would end.
        if probe.measure == harm.LEAK and not self._stands(probe, suspect, plans):
            return None
        self._say(f"shrinking a plan in which the {probe.measure} is worse")
        small = self._in_full(shrink(self.prober, probe, suspect.least))
        probe = small if small.holds(suspect.least) else probe
        cause, found = Cause.of(probe.draft, probe.measure, probe.screened), Finding.of(probe, self._names)
        log.debug("shrunk to %s, with the marks %s:\n%s", probe, sorted(cause.marks), found.source)
        known = self.is_known(cause)
        if not known and not self._stands(probe, suspect, plans):
            return None
        self._remember(probe, cause, found)
        return None if known else found

    def _stands(self, probe: Probe, suspect: Suspect, plans: int) -> bool:
        """Whether the judge confirms it. If not, it is dismissed."""
        found, tried = Finding.of(probe, self._names), plans + self.prober.screenings
        if not (confirmed := finding.is_confirmed(found, probe, self.prober.runner, tried)):
            self.dismissed += 1
            self.prober.excuse(probe, suspect.surplus)
        return confirmed

    def as_it_is(self, probe: Probe) -> Finding | None:
        """For a fault too rare to shrink. None if it is known."""
        if self.is_known(cause := Cause.of(probe.draft, probe.measure, probe.screened)):
            return None
        self._remember(probe, cause, found := Finding.of(probe, self._names))
        return found

    def _remember(self, probe: Probe, cause: Cause, found: Finding) -> None:
        self._known.append(cause)
        self._names.append(found.name)
        self.found.append(probe.draft)
