"""What the reports say of a stored run: its verdict, the causes, and what a pass leaves open.

The HTML page and the Markdown summary both show a RunReport. It has a Section of the same shape for each
scenario, whether that was gated, measured alone, reproduced or never judged. Nothing here judges.
"""

import shlex
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from lab import units
from lab.analysis.explain.explanation import Explanation
from lab.analysis.judge.verdicts import (
    Coverage,
    Improvement,
    MetricVerdict,
    ReproductionVerdict,
    RunVerdict,
    ScenarioVerdict,
    Verdict,
)
from lab.analysis.signatures.signature import Finding
from lab.errors import InputError
from lab.plan.scenario import ANY_KERNEL, Scenario
from lab.report import phrases
from lab.report.phrases import counted
from lab.results.folder import RunFolder
from lab.results.manifest import Manifest

ShownVerdict = Verdict | Literal["waived", "skipped", "reproduced", "not-reproduced", "no-verdict"]
# `before` is a baseline or a cured arm, and `after` a candidate or a broken one.
Role = Literal["before", "after", "other"]

_ROLES: dict[str, Role] = {"baseline": "before", "candidate": "after"}
_URGENCY: tuple[ShownVerdict, ...] = ("regression", "error", "inconclusive", "skipped", "waived", "pass")
_VIRTUAL = (
    "One emulated CPU, on a clock that counts instructions. This sees protocol behaviour and instruction "
    "counts, but not cache misses, lock contention, several CPUs or NIC drivers."
)
_REAL = (
    "The figures include the noise of the machines that ran the trials, and cannot be compared with those "
    "of virtual time or of another backend."
)


@dataclass(frozen=True, kw_only=True)
class ArmValues:
    """What one arm of a scenario measured."""

    arm: str
    label: str
    role: Role
    values: list[list[float | None]]  # for each of the section's metrics, each trial's value
    findings: list[Finding] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Section:
    """One scenario in a report."""

    outcome: ShownVerdict
    verdict: ScenarioVerdict  # where the judge gave none, only a holder for the metrics' names and the notes
    sides: list[ArmValues]

    @property
    def pair(self) -> list[ArmValues]:
        """The side to compare with, if there is one, and then the side in question."""
        return [side for role in ("before", "after") for side in self.sides if side.role == role]

    @property
    def reasons(self) -> list[str]:
        """Why it did not pass, without the reasons that only repeat a finding."""
        said = tuple(finding.summary for finding in self.verdict.findings)
        return [reason for reason in self.verdict.reasons if not reason.endswith(said)]


def _gate_sections(run: RunVerdict, *, compared: bool) -> list[Section]:
    """A section for each scenario, the worst first."""
    sections = []
    for verdict in run.scenarios:
        old, new = [m.baseline for m in verdict.metrics], [m.candidate for m in verdict.metrics]
        sides = [ArmValues(arm="baseline", label="baseline", role="before", values=old)] * compared
        sides += [
            ArmValues(arm="candidate", label="candidate" if compared else "target", role="after", values=new)
        ]
        sections.append(
            Section(
                outcome="waived" if verdict.waived else "skipped" if verdict.skipped else verdict.verdict,
                verdict=verdict,
                sides=sides,
            )
        )
    return sorted(sections, key=lambda section: _URGENCY.index(section.outcome))


def _arm_roles(scenario: Scenario, *, reproduces: bool) -> list[tuple[str, str, Role]]:
    """Each arm's name, label and role, in the order in which they are stored."""
    names = [arm.name for arm in scenario.arms]
    if reproduces:
        return _reproduction_roles(names)
    return [(name, name, _ROLES.get(name, "other")) for name in names]


def _reproduction_roles(names: list[str]) -> list[tuple[str, str, Role]]:
    broken, cured, *others = names
    pair: list[tuple[str, str, Role]] = [
        (broken, f"broken: {broken}", "after"),
        (cured, f"cured: {cured}", "before"),
    ]
    return pair + [(name, name, "other") for name in others]


def _reproduction_section(run: ReproductionVerdict, folder: RunFolder) -> Section:
    arms = [run.broken, run.cured, *run.others]
    names = [metric.name for metric in run.broken.metrics]
    sides = [
        ArmValues(
            arm=name,
            label=label,
            role=role,
            values=[next((m.candidate for m in arm.metrics if m.name == each), []) for each in names],
            findings=arm.findings,
        )
        for arm, (name, label, role) in zip(arms, _reproduction_roles([a.name for a in arms]), strict=True)
    ]
    verdict = ScenarioVerdict(
        id=run.case,
        description=run.description,
        verdict=run.verdict,
        reasons=run.reasons
        + [f"unexpected in {arm.name!r}: {surprise}" for arm in arms for surprise in arm.surprises],
        findings=run.broken.findings,
        metrics=run.broken.metrics,
        moved=run.separated_by,
        rerun=_reproduce_again(run.case, folder),
        console=next((arm.console for arm in arms if arm.console), []),
    )
    return Section(outcome="reproduced" if run.reproduced else "not-reproduced", verdict=verdict, sides=sides)


def _reproduce_again(case: str, folder: RunFolder) -> str:
    manifest = folder.manifest
    words = ["tcplab", "reproduce", case.partition("#")[0]]
    try:
        scenario = folder.scenario(case)
    except InputError:  # the page says that the plan is damaged
        scenario = None
    if scenario and len(scenario.selector) == 1:  # a file of the user's own
        words += scenario.selector
    if stock := manifest.targets.get(ANY_KERNEL):
        words += ["--target", stock.spec if stock.spec.startswith("fault:") else stock.pinned]
    words += ["--seed", str(manifest.seed)] + ["--backend", manifest.backend] * (
        manifest.backend != "virtual"
    )
    return shlex.join(words)


def _unjudged_section(scenario: Scenario, folder: RunFolder) -> Section:
    """The section of a scenario that has no verdict. Its values come from the trials that were finished."""
    keeps = scenario.arms[0].plan.keeps
    verdict = ScenarioVerdict(id=scenario.id, description=scenario.description, verdict="inconclusive")
    sides = []
    for arm, label, role in _arm_roles(scenario, reproduces=folder.manifest.command == "reproduce"):
        values: list[list[float | None]] = [[] for _ in keeps]
        finished = 0
        try:
            for block in folder.blocks(scenario.id, arm):
                finished += len(block.trials)
                for column, metric in zip(values, keeps, strict=True):
                    column += map(metric.measure, block.trials)
                if block.failure:
                    verdict.reasons.append(f"{label}: {block.failure.message}")
                    verdict.console = verdict.console or list(block.failure.console)
        except InputError as error:
            verdict.reasons.append(str(error))
        verdict.notes.append(f"{label}: {counted(finished, 'trial')} finished")
        verdict.trials += finished * (role == "after")
        sides.append(ArmValues(arm=arm, label=label, role=role, values=values))
    metrics = [
        MetricVerdict(
            name=metric.name,
            unit=metric.unit,
            higher_is_better=metric.higher_is_better,
            tolerance=units.fraction(metric.tolerance),
            candidate=[],
            verdict="inconclusive",
        )
        for metric in keeps
    ]
    verdict = replace(verdict, metrics=metrics, reasons=list(dict.fromkeys(verdict.reasons)))
    return Section(outcome="no-verdict", verdict=verdict, sides=sides)


@dataclass(kw_only=True)
class FailureCause:
    """One signature over all the scenarios that it failed, or one reason that has no signature."""

    signature: str = ""
    summary: str
    advice: str = ""
    bisect: str = ""  # the command, if no setting is to blame
    sections: list[Section]


@dataclass(frozen=True, kw_only=True)
class RunReport:
    name: str
    manifest: Manifest
    outcome: ShownVerdict
    headline: str
    sections: list[Section]
    causes: list[FailureCause] = field(default_factory=list)
    limits: list[str] = field(default_factory=list)  # what its passes do not exclude
    differences: list[str] = field(default_factory=list)
    config_differences: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    explanations: dict[str, Explanation] = field(default_factory=dict)
    coverage: Coverage | None = None
    improvements: list[Improvement] = field(default_factory=list)

    @property
    def label(self) -> str:
        return self.outcome.replace("-", " ")

    @property
    def clock(self) -> str:
        return phrases.clock(self.manifest.clock, self.manifest.backend)

    @property
    def tally(self) -> str:
        outcomes = Counter(section.outcome.replace("-", " ") for section in self.sections)
        return ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())

    @property
    def clock_caveat(self) -> str:
        return _VIRTUAL if self.manifest.clock == "virtual" else _REAL

    @property
    def kernels(self) -> dict[str, str]:
        """Each target's spec and release, by role or, in a reproduction, by the case's name for it."""
        return {
            "target" if self.manifest.command == "run" else key: f"{t.spec} ({t.survey.release or t.release})"
            for key, t in self.manifest.targets.items()
        }


def run_report(folder: RunFolder) -> RunReport:
    verdict = folder.verdict()
    if isinstance(verdict, RunVerdict):
        return _gate(verdict, folder)
    return _reproduction(verdict, folder) if verdict else _unjudged(folder)


def _gate(verdict: RunVerdict, folder: RunFolder) -> RunReport:
    compared = folder.manifest.compares
    found, explanations = _gate_sections(verdict, compared=compared), _readable_explanations(folder)
    explained = [name for each in explanations for name in (each.id, *each.same_cause)]
    found.sort(
        key=lambda section: (
            explained.index(section.verdict.id) if section.verdict.id in explained else len(explained)
        )
    )
    return RunReport(
        name=folder.path.name,
        manifest=folder.manifest,
        outcome=verdict.verdict,
        headline=_headline(verdict, found, compared=compared),
        sections=found,
        causes=_explained_first(
            [s for s in found if s.outcome not in ("pass", "waived", "skipped")], explanations
        ),
        explanations={each.id: each for each in explanations},
        limits=_limits(found, verdict, folder.manifest),
        differences=verdict.differences,
        config_differences=verdict.config_differences,
        warnings=verdict.warnings,
        coverage=verdict.coverage,
        improvements=verdict.search.improvements if verdict.search else [],
    )


def _reproduction(verdict: ReproductionVerdict, folder: RunFolder) -> RunReport:
    section = _reproduction_section(verdict, folder)
    headline = f"{verdict.case} did not behave as the case says."
    if verdict.reproduced and verdict.reasons:
        headline = f"{verdict.broken.target} fails a gate that has {verdict.cured.target} as its baseline."
    elif verdict.reproduced and verdict.broken.findings:
        signature = verdict.broken.findings[0].signature
        headline = f"{signature} shows with “{verdict.broken.name}”, and is gone with “{verdict.cured.name}”."
    return RunReport(
        name=folder.path.name,
        manifest=folder.manifest,
        outcome=section.outcome,
        headline=headline,
        sections=[section],
        causes=_causes([section]),
    )


def _unjudged(folder: RunFolder) -> RunReport:
    found = [_unjudged_section(scenario, folder) for scenario in folder.scenarios()]
    found.sort(key=lambda section: (not section.verdict.reasons, not section.verdict.trials))
    surveys = {key: target.survey for key, target in folder.manifest.targets.items()}
    return RunReport(
        name=folder.path.name,
        manifest=folder.manifest,
        outcome="no-verdict",
        headline="This run was interrupted, failed or is still going. Nothing in it was judged.",
        sections=found,
        causes=_causes(found),
        warnings=[f"{key}: {survey.failure.message}" for key, survey in surveys.items() if survey.failure],
    )


def _headline(verdict: RunVerdict, found: list[Section], *, compared: bool) -> str:
    deciding = sum(section.outcome == verdict.verdict for section in found)
    some = f"{deciding} of {len(found)} scenarios" if len(found) != 1 else "the one scenario that ran"
    if verdict.search and verdict.search.verdict == verdict.verdict != "pass" and not deciding:
        return f"{phrases.search(verdict.search)} This is not a pass."
    if verdict.search and all(section.verdict.source for section in found):
        findings = counted(sum(section.outcome != "pass" for section in found), "finding")
        return f"The search made {findings} in {counted(verdict.search.plans, 'plan')}."
    if not any(section.verdict.counts for section in found):
        return f"Every scenario was {phrases.excuses(verdict)}, so nothing was measured."
    return {
        "regression": f"The candidate is worse than the baseline in {some}."
        if compared
        else f"The target fails {some}.",
        "error": f"The lab failed in {some}. This is not a pass.",
        "inconclusive": f"No verdict was reached in {some}. This is not a pass.",
        "pass": f"The {'candidate' if compared else 'target'} passes {some}.",
    }[verdict.verdict]


def _readable_explanations(folder: RunFolder) -> list[Explanation]:
    try:
        return folder.explanations()
    except InputError:  # the verdict stands without them
        return []


def _explained_first(failing: list[Section], explanations: list[Explanation]) -> list[FailureCause]:
    left, causes = {section.verdict.id: section for section in failing}, []
    for each in (each for each in explanations if each.id in left):
        sections = [left.pop(name) for name in (each.id, *each.same_cause) if name in left]
        finding = next(iter(sections[0].verdict.findings), None)
        causes.append(
            FailureCause(
                signature=finding.signature if finding else "",
                summary=each.summary,
                advice=finding.advice if finding and not each.bisect else "",
                bisect=each.bisect,
                sections=sections,
            )
        )
    return causes + _causes(list(left.values()))


def _causes(failing: list[Section]) -> list[FailureCause]:
    """Groups failures by cause. The worst outcome comes first, and within it the signatures."""
    causes: dict[tuple[str, str], FailureCause] = {}
    for section in failing:
        findings = section.verdict.findings
        mine = [
            FailureCause(signature=f.signature, summary=f.summary, advice=f.advice, sections=[])
            for f in findings
        ]
        mine += [FailureCause(summary=_shortened(reason), sections=[]) for reason in section.reasons]
        for cause in mine:
            known = causes.setdefault((cause.signature, "" if cause.signature else cause.summary), cause)
            if not known.sections or known.sections[-1] is not section:
                known.sections.append(section)
    outcomes = [section.outcome for section in failing]
    return sorted(causes.values(), key=lambda c: (outcomes.index(c.sections[0].outcome), not c.signature))


def _shortened(reason: str) -> str:
    """A reason on one line. Of a traceback, that is its first line and the exception."""
    first, *rest = reason.strip().splitlines() or [""]
    return " ".join([first, *[line[1:].strip() for line in rest if line.startswith("E ")][:1]])


def _range(shares: list[str]) -> str:
    return shares[0] if shares[0] == shares[-1] else f"{shares[0]} to {shares[-1]}, by scenario"


def _limits(found: list[Section], run: RunVerdict, manifest: Manifest) -> list[str]:
    passes = [section.verdict for section in found if section.outcome == "pass"]
    limits = []
    if passes and not manifest.compares:
        limits.append("Any slowdown: with no baseline, the figures are compared with nothing.")
    elif tolerances := sorted(metric.tolerance for verdict in passes for metric in verdict.metrics):
        limits.append(f"A worsening within the tolerance: {_range([*map(phrases.share, tolerances)])}.")
    if rates := sorted(v.unexcluded_rate for v in passes if v.unexcluded_rate is not None):
        shown = _range([f"{rate:.0%}" for rate in rates])
        limits.append(f"A fault that hits only some trials, at a rate under {shown}. --trials lowers this.")
    if passes and run.twins:
        limits.append(f"A rarer fault over the whole run. {phrases.sporadic_bound(run.twins)}")
    if run.search:
        limits.append(f"A workload that the search did not draw. {phrases.search(run.search)}")
    if run.coverage:
        share = run.coverage.ran / run.coverage.functions
        unreached = phrases.unreached(run.coverage)
        limits.append(f"A fault in the {1 - share:.0%} of networking functions that did not run. {unreached}")
    if run.not_run:
        limits.append(f"Anything in the {counted(len(run.not_run), 'scenario')} that -x left out.")
    if run.same_target:
        limits.append("Anything about an upgrade: both sides are the same target.")
    if waived := [section.verdict.id for section in found if section.outcome == "waived"]:
        limits.append(f"Anything in {counted(len(waived), 'waived scenario')}: {', '.join(waived)}")
    for verdict in (section.verdict for section in found if section.verdict.skipped):
        limits.append(f"Anything in {verdict.id}, which was skipped: {verdict.reasons[0]}")
    for rule in manifest.policy.accept if passes else ():
        what = rule.signature or f"{rule.metric} up to {rule.up_to} worse"
        limits.append(f"What the policy accepts in {rule.scenario}: {what}, {rule}")
    return limits
