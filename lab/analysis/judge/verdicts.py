"""Verdicts as they are stored, and printed by --json."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from lab.analysis.signatures.signature import Finding

FORMAT = 1
INTERRUPTED = "it was interrupted"

Verdict = Literal["pass", "inconclusive", "error", "regression"]
EXIT_CODES: dict[Verdict, int] = {"pass": 0, "inconclusive": 3, "error": 4, "regression": 1}  # best first


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """The gravest of the verdicts. With none at all, that is inconclusive and not a pass."""
    return max(verdicts, key=list(EXIT_CODES).index, default="inconclusive")


class Effect(Struct, kw_only=True):
    kind: str
    size: float | None
    interval: tuple[float | None, float | None]
    verdict: Verdict
    summary: str


class Noise(Struct, kw_only=True):
    """In real time, the baseline against a second run of itself."""

    control: list[float | None]
    change: float | None
    interval: tuple[float | None, float | None]
    quiet: bool  # each of the two passes against the other


class MetricVerdict(Struct, kw_only=True):
    """One metric's values and verdict. A number that is unbounded, or lacks its baseline, is None."""

    name: str
    unit: str
    higher_is_better: bool
    tolerance: float
    baseline: list[float | None] = []
    candidate: list[float | None]
    change: float | None = None
    interval: tuple[float | None, float | None] = (None, None)
    verdict: Verdict
    reason: str = ""
    detectable: float | None = None
    unexcluded_rate: float | None = None
    effects: list[Effect] = []
    cpu_bound: bool = False
    noise: Noise | None = None


class CheckResult(Struct, frozen=True):
    """One thing that a check found. With a pass, the `reason` is a note."""

    verdict: Verdict
    reason: str = ""
    check: str = ""  # its name, which the judge fills in
    finding: Finding | None = None  # the policy can accept its signature
    metric: MetricVerdict | None = None
    wants_more: bool = False  # more trials could change it
    waivable: bool = False  # it says only that the scenario tested nothing
    skips: bool = False  # and that is because a target, or the clock, lacks what the scenario is about
    console: list[str] = []


class Twins(Struct, kw_only=True):
    """The candidate's trials and flows, and how many were far worse than any of the baseline's.

    Each bound is the highest rate of those that the count leaves open, at 99% confidence.
    """

    trials: int
    far_worse_trials: int
    trial_rate_bound: float
    flows: int
    far_worse_flows: int
    flow_rate_bound: float


class ScenarioVerdict(Struct, kw_only=True):
    id: str
    description: str = ""
    verdict: Verdict
    checks: dict[str, Verdict] = {}  # each check that did not pass
    reasons: list[str] = []  # why it is not a pass, the gravest first
    notes: list[str] = []
    findings: list[Finding] = []
    metrics: list[MetricVerdict] = []
    moved: list[str] = []  # in a regression, the evidence that moved most from baseline to candidate
    rerun: str = ""  # the command that runs just this scenario again
    source: str = ""  # of a generated scenario: the text of its file
    file: str = ""  # and where that was written
    trials: int = 0  # on the candidate
    unfinished: int = 0  # of those
    twins: Twins | None = None
    unexcluded_rate: float | None = None  # of slow trials or signatures, which a pass leaves open
    waived: bool = False
    skipped: bool = (
        False  # inconclusive only because the baseline, or both, lack a feature. The suite goes on
    )
    console: list[str] = []  # the last lines of a guest that was lost

    @property
    def counts(self) -> bool:
        """Whether it has a say in the suite's verdict."""
        return not self.waived and not self.skipped


class Improvement(Struct, kw_only=True):
    """A generated scenario on which the baseline is the worse one."""

    summary: str
    source: str


class SearchSummary(Struct, kw_only=True):
    """What the search through generated plans did. Its findings are among the run's scenarios."""

    seed: int
    plans: int = 0
    measured: int = 0  # of those, the plans that the baseline could run
    different: int = 0  # and those on which the two targets sent different packets
    dismissed: int = 0  # suspects that the judge did not confirm
    improvements: list[Improvement] = []
    ended_early: str = ""  # why it ran fewer plans than were asked for

    @property
    def verdict(self) -> Verdict:
        """Without its findings. It is no pass if it was cut short, or most plans measured nothing."""
        return (
            "pass" if 2 * self.measured >= self.plans and self.ended_early != INTERRUPTED else "inconclusive"
        )


class SubsystemCoverage(Struct, kw_only=True):
    name: str
    ran: int
    functions: int


class Coverage(Struct, kw_only=True):
    """How many of the candidate's networking functions ran while traffic was measured."""

    ran: int
    functions: int
    subsystems: list[SubsystemCoverage]
    unreached: dict[
        str, int
    ]  # the largest families of which next to nothing ran, as "sctp_*", and their sizes


class RootCause(Struct, kw_only=True):
    """What a failing gate found out about its worst regression."""

    summary: str
    scenarios: list[str]  # that one, and the others with its cause
    bisect: str = ""  # the command, if no setting is to blame


class RunVerdict(Struct, kw_only=True):
    format: int = FORMAT
    verdict: Verdict
    run: str
    clock: str
    kernels: dict[str, str]  # each target, as its spec and the release that ran
    scenarios: list[ScenarioVerdict]
    differences: list[str] = []  # in effective sysctls and an image's boot settings
    config_differences: list[str] = []
    warnings: list[str] = []
    twins: Twins | None = None  # of all scenarios together
    same_target: bool = False  # both sides are one kernel with the same settings
    not_booted: list[str] = []  # the targets that are images with no init, and were judged by their files
    not_run: list[str] = []  # the scenarios that were left when the gate stopped at a regression
    cause: RootCause | None = None
    search: SearchSummary | None = None
    coverage: Coverage | None = None


def has_hung(verdict: ScenarioVerdict) -> bool:
    return any(finding.signature == "hang" for finding in verdict.findings)


def suite_verdict(scenarios: list[ScenarioVerdict], search: SearchSummary | None = None) -> Verdict:
    """A search can spoil a pass. It can give one only where there is no written scenario, as in a hunt."""
    written = [each for each in scenarios if not each.source]
    verdicts = [each.verdict for each in scenarios if each.source and each.counts]
    if written or not search:
        verdicts.append(worst(each.verdict for each in written if each.counts))
    return worst([*verdicts, *([search.verdict] if search else ())])


class HuntFinding(Struct, kw_only=True):
    scenario: str  # the path of its file
    summary: str
    metric: str | None  # None if it is no metric that fails, as for a panic
    change: float | None
    interval: tuple[float | None, float | None]


class HuntVerdict(Struct, kw_only=True):
    format: int = FORMAT
    verdict: Verdict
    run: str
    plans: int
    findings: list[HuntFinding]
    improvements: list[Improvement]
    coverage: Coverage | None
    ended_early: str


class ArmOutcome(Struct, kw_only=True):
    name: str
    target: str
    findings: list[Finding]
    metrics: list[MetricVerdict]
    surprises: list[str]  # how it differs from what the case says of it
    console: list[str] = []


class ReproductionVerdict(Struct, kw_only=True):
    format: int = FORMAT
    case: str
    description: str
    reproduced: bool
    verdict: Verdict
    run: str = ""
    clock: str = ""
    broken: ArmOutcome
    cured: ArmOutcome
    others: list[ArmOutcome]
    separated_by: list[str]  # the evidence that moved most from cured to broken
    reasons: list[str] = []  # in a case that rests on a gate, why the gate fails the broken arm


class ReplayVerdict(Struct, kw_only=True):
    format: int = FORMAT
    run: str
    same: bool
    verdict: Verdict | None  # the stored one; None if the run was interrupted
    trials: int
    differences: list[str]
    changes: list[str]  # to the lab itself since the run, which can explain differences
