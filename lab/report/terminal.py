"""Verdicts as text. Whatever came from a kernel or a user's file stays text, never markup."""

import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.segment import Segment, Segments
from rich.table import Column, Table
from rich.text import Text

from lab import units
from lab.analysis.explain.explanation import Explanation
from lab.analysis.judge.policy import Accept, Waive
from lab.analysis.judge.verdicts import (
    ArmOutcome,
    MetricVerdict,
    ReplayVerdict,
    ReproductionVerdict,
    RunVerdict,
    ScenarioVerdict,
)
from lab.analysis.signatures.signature import Finding
from lab.report import phrases
from lab.report.explanations import evidence

_COLOURS = {
    "pass": "green",
    "skipped": "cyan",
    "inconclusive": "yellow",
    "error": "magenta",
    "regression": "red",
}
_LOG_WIDTH = 120
_MOST_LISTED = 12
_BARS = " ▁▂▃▄▅▆▇█"


def text(content: str, style: str = "") -> Text:
    return Text(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", content), style)


def show(page: RenderableType, *, stderr: bool = False) -> None:
    console = Console(stderr=stderr)
    if console.is_terminal:
        console.print(page, crop=False)
    else:
        print(plain(page), file=console.file)


def plain(page: RenderableType) -> str:
    written = io.StringIO()
    Console(file=written, width=_LOG_WIDTH, color_system=None).print(page, crop=False)
    return "\n".join(line.rstrip() for line in written.getvalue().splitlines())


def _indent(*lines: RenderableType) -> Padding:
    return Padding(Group(*lines), (0, 0, 0, 4), expand=False)


def _badge(verdict: str, title: str) -> Text:
    return text(verdict.upper(), f"bold {_COLOURS[verdict]}") + text(f"  {title}")


def _typical(values: list[float | None], unit: str) -> str:
    measured = [value for value in values if value is not None]
    return units.show(median(measured), unit) if measured else "-"


def _percent(fraction: float | None) -> str:
    return "unbounded" if fraction is None else f"{fraction:+,.1%}"


def _metric(metric: MetricVerdict) -> Text:
    line = f"{metric.name}: {_typical(metric.candidate, metric.unit)}"
    if metric.baseline:
        low, high = map(_percent, metric.interval)
        old, new = (_typical(values, metric.unit) for values in (metric.baseline, metric.candidate))
        line = (
            f"{metric.name}: {old} -> {new}, "
            f"{_percent(metric.change)} [{low}, {high}], tolerance {metric.tolerance * 100:g}%"
        )
    line += " (CPU-bound)" if metric.cpu_bound else ""
    if noise := metric.noise:
        low, high = map(_percent, noise.interval)
        line += f"\n    noise, the baseline against itself: {_percent(noise.change)} [{low}, {high}]"
    return text(line)


def _resolution(verdict: ScenarioVerdict) -> Iterator[Text]:
    """The limits of a pass: the smallest shift that it could see, and the faults that it leaves open."""
    shifts = [metric.detectable for metric in verdict.metrics if metric.detectable is not None]
    seen = f"could see a shift of {max(*shifts, 1e-4):.2%}; " if shifts else ""
    if verdict.unexcluded_rate is not None:
        yield text(f"{seen}a fault in under {verdict.unexcluded_rate:.0%} of trials is not excluded", "dim")


def _finding(finding: Finding) -> Iterator[RenderableType]:
    evidence = finding.evidence
    hits = f" [{evidence['trials_hit']} of {evidence['trials']} trials]" if "trials_hit" in evidence else ""
    yield text(f"{finding.signature}: ", "bold") + text(finding.summary + hits)
    details = [
        *evidence.get("handshake", ()),
        *evidence.get("separated_by", ())[1:],
        *evidence.get("log", ()),
    ]
    if trace := evidence.get("cwnd_trace"):
        details.append("cwnd " + "".join(_BARS[-(-8 * cwnd // max(trace))] for cwnd in trace))
    if details:
        yield _indent(*(text(line, "dim") for line in details))


def _advice(findings: list[Finding]) -> Iterator[Text]:
    for name, advice in {finding.signature: finding.advice for finding in findings}.items():
        yield text(f"remedy for {name}: ", "bold") + text(advice)


def _console(lines: list[str]) -> Iterator[RenderableType]:
    if lines:
        yield text("the console's last lines:")
        yield _indent(*(text(line, "dim") for line in lines))


def _listing(title: str, lines: list[str]) -> Iterator[RenderableType]:
    if lines:
        more = [f"and {len(lines) - _MOST_LISTED} more"] if len(lines) > _MOST_LISTED else []
        yield text(title)
        yield _indent(*map(text, lines[:_MOST_LISTED] + more))


def _rerun(verdict: ScenarioVerdict) -> Iterator[RenderableType]:
    if verdict.verdict != "pass" and verdict.rerun:
        yield Segments([Segment(f"    rerun: {text(verdict.rerun).plain}\n")])  # unwrapped, to be copied


def _details(verdict: ScenarioVerdict, shown: Sequence[Finding] = ()) -> Iterator[RenderableType]:
    """A scenario's metrics, findings and notes. A finding that was `shown` already is only named."""
    yield from [text(verdict.description)] * bool(verdict.source)
    yield from map(_metric, verdict.metrics)
    for finding in verdict.findings:
        yield from [text(f"{finding.signature}: as above", "bold")] if finding in shown else _finding(finding)
    said = tuple(finding.summary for finding in verdict.findings)
    yield from (text(reason) for reason in verdict.reasons if not reason.endswith(said))
    if verdict.verdict == "pass":
        yield from _resolution(verdict)
    yield from _listing("what moved most:", verdict.moved[: 3 if verdict.findings else None])
    yield from (text(f"note: {note}", "dim") for note in verdict.notes)


def _heading(verdict: ScenarioVerdict) -> Text:
    if verdict.skipped:
        return _badge("skipped", verdict.id)
    remark = "waived" if verdict.waived else f"{verdict.trials} trials"
    return _badge(verdict.verdict, f"{verdict.id} ({remark})")


def scenario(verdict: ScenarioVerdict) -> Group:
    return Group(
        _heading(verdict),
        _indent(*_details(verdict), *_console(verdict.console), *_advice(verdict.findings)),
        *_rerun(verdict),
    )


def _rank(verdict: ScenarioVerdict) -> int:
    return list(_COLOURS).index("skipped" if verdict.skipped else verdict.verdict)


def _bisect(command: str) -> Iterator[RenderableType]:
    if command:
        yield Segments([Segment(f"    no setting is to blame. To find the commit: {text(command).plain}\n")])


def _in_brief(verdict: ScenarioVerdict) -> str:
    moved = (f"{m.name} {_percent(m.change)}" for m in verdict.metrics if m.verdict != "pass")
    signatures = dict.fromkeys(finding.signature for finding in verdict.findings)
    return f"{verdict.id}: {', '.join([*moved, *signatures]) or verdict.verdict}"


def explanations(found: Sequence[Explanation]) -> Group:
    """Each in full, but for those that have an earlier one's cause."""
    lines: list[RenderableType] = (
        [] if found else [text("Every scenario passed, so there is nothing to explain.")]
    )
    grouped = {name for each in found for name in each.same_cause}
    for each in (each for each in found if each.id not in grouped):
        lines += [text(each.id, "bold"), _indent(text(each.summary)), *_bisect(each.bisect)]
        for title, rows in evidence(each):
            lines += [
                _indent(text(title, "dim")),
                Segments([Segment(f"      {text(row).plain}\n") for row in rows]),
            ]
        lines += [_indent(text(f"note: {note}", "dim")) for note in each.notes]
        alike = [f"{other.id}: {other.summary}" for other in found if other.id in each.same_cause]
        lines += [_indent(*_listing("with the same cause:", alike)), Text()]
    return Group(*lines)


def acceptance(
    accepts: Sequence[Accept], waivers: Sequence[Waive], refused: dict[str, str], policy: Path
) -> Group:
    lines = [
        f"{rule.scenario}: {rule.signature or f'{rule.metric} up to {rule.up_to} worse'}" for rule in accepts
    ]
    lines += [f"{rule.scenario}: waived, as it tested nothing" for rule in waivers]
    return Group(
        *map(text, lines),
        text(f"added {phrases.counted(len(lines), 'rule')} to {policy}"),
        *(text(f"no rule can pass {name}: {why}", "red") for name, why in refused.items()),
    )


def _extent(verdict: RunVerdict) -> Iterator[RenderableType]:
    """What the run searched and covered."""
    if verdict.search:
        yield from _listing(
            "the baseline is the worse one:", [each.summary for each in verdict.search.improvements]
        )
        yield text(phrases.search(verdict.search))
    if verdict.coverage and verdict.verdict == "pass":
        yield text(f"{phrases.covered(verdict.coverage)} {phrases.unreached(verdict.coverage)}", "dim")


def run(verdict: RunVerdict) -> Group:
    """A whole run's verdict. One with a cause starts with that, and leaves its passes to the report.

    In any other the passes come first, so that what matters is on the screen at the end.
    """
    lines: list[RenderableType] = []
    listed = sorted(verdict.scenarios, key=_rank)
    if cause := verdict.cause:
        lines += [text("CAUSE", "bold red") + text(f"  {cause.summary}"), *_bisect(cause.bisect), Text()]
        by_id = {each.id: each for each in listed}
        others = [each for each in listed[::-1] if each.verdict != "pass" and each.id not in cause.scenarios]
        listed = [by_id[cause.scenarios[0]], *others]
    consoles: list[list[str]] = []
    shown: list[Finding] = []
    for each in listed:
        console = [] if each.console in consoles else each.console  # a failed boot is the same in all
        consoles.append(console)
        lines += [_heading(each), _indent(*_details(each, shown), *_console(console)), *_rerun(each)]
        shown += each.findings
        if cause and each is listed[0]:
            lines += _listing(
                "with the same cause:", [_in_brief(by_id[name]) for name in cause.scenarios[1:]]
            )
    lines.append(Text())
    lines += [text(f"{role}: {kernel}") for role, kernel in verdict.kernels.items()]
    lines += (
        _listing("settings that differ:", verdict.differences)
        if not cause or len(listed) > 1 or len(verdict.differences) <= 3
        else ()
    )
    if verdict.verdict == "regression" and not cause:
        lines += _listing("kernel options that differ:", verdict.config_differences)
    lines += [text(f"warning: {warning}", "yellow") for warning in verdict.warnings]
    failing = [finding for each in verdict.scenarios if each.verdict != "pass" for finding in each.findings]
    lines += _advice(failing)
    if verdict.twins and verdict.verdict == "pass":
        lines.append(text(phrases.sporadic_bound(verdict.twins)))
    lines += _extent(verdict)
    lines += [text(f"run: {verdict.run}")] if verdict.run else []
    deciding = sum(each.verdict == verdict.verdict and not each.skipped for each in verdict.scenarios)
    summary = f"{deciding} of {len(verdict.scenarios)} scenarios, in {verdict.clock} time"
    if verdict.search and all(each.source for each in verdict.scenarios):
        found = sum(each.verdict != "pass" for each in verdict.scenarios)
        summary = f"{phrases.counted(found, 'finding')} in {phrases.counted(verdict.search.plans, 'plan')}"
    elif not any(each.counts for each in verdict.scenarios):
        summary = f"every scenario was {phrases.excuses(verdict)}, so nothing was measured"
    elif skipped := sum(each.skipped for each in verdict.scenarios):
        summary += f", with {skipped} skipped"
    if verdict.not_run:
        summary += f", with {len(verdict.not_run)} more not run"
    if verdict.not_booted:
        summary += f", with the {' and the '.join(verdict.not_booted)} judged by files alone"
    if verdict.same_target:
        summary += (
            ", but both sides are the same target" if verdict.verdict == "pass" else ", on the same target"
        )
    causes = ", ".join(dict.fromkeys(finding.signature for finding in failing))
    return Group(*lines, _badge(verdict.verdict, summary + (f": {causes}" if causes else "")))


def _table(*headers: Text) -> Table:
    return Table(*(Column(header, overflow="fold") for header in headers))


def _spread(metric: MetricVerdict) -> str:
    measured = [value for value in metric.candidate if value is not None]
    shown = _typical(metric.candidate, metric.unit)
    if measured and max(measured) > 1.1 * min(measured):
        shown += f"\n({units.show(min(measured), metric.unit)} to {units.show(max(measured), metric.unit)})"
    return shown + (" (CPU-bound)" if metric.cpu_bound and metric.unit == "bit/s" else "")


def _cells(arm: ArmOutcome) -> list[Text]:
    shown = (
        f"{f.signature} {f.evidence['trials_hit']}/{f.evidence['trials']}"
        if "trials_hit" in f.evidence
        else f.signature
        for f in arm.findings
    )
    return [*(text(_spread(metric)) for metric in arm.metrics), text("\n".join(shown) or "none")]


def reproduction(verdict: ReproductionVerdict) -> Group:
    broken, cured = verdict.broken, verdict.cured
    labels = [*(metric.name for metric in broken.metrics), "signatures"]
    pair = _table(text(""), text(f"broken: {broken.name}", "red"), text(f"cured: {cured.name}", "green"))
    pair.add_row("kernel", text(broken.target), text(cured.target))
    for label, *cells in zip(labels, _cells(broken), _cells(cured), strict=True):
        pair.add_row(text(label), *cells)
    lines: list[RenderableType] = [text(f"{verdict.case}: {verdict.description}", "bold"), pair]
    for finding in broken.findings:
        lines += _finding(finding)
    lines += _listing("why the gate fails it:", verdict.reasons)
    lines += _listing("what tells them apart, from cured to broken:", verdict.separated_by)
    if verdict.others:
        others = _table(text("variations"), *map(text, labels))
        for arm in verdict.others:
            others.add_row(text(arm.name), *_cells(arm))
        lines.append(others)
        for arm in verdict.others:
            # The same signature in another guise, such as another socket state, is worth a line.
            lines += [text(f"{arm.name}: {finding.summary}", "dim") for finding in arm.findings[:1]]
    for arm in (broken, cured, *verdict.others):
        lines += [text(f"unexpected in {arm.name!r}: {surprise}", "yellow") for surprise in arm.surprises]
        lines += _console(arm.console)
    lines += [*_advice(broken.findings[:1]), text(f"run: {verdict.run}")]
    outcome = "REPRODUCED" if verdict.reproduced else "NOT REPRODUCED"
    return Group(
        *lines, text(outcome, f"bold {_COLOURS[verdict.verdict]}") + text(f"  in {verdict.clock} time")
    )


def cases(descriptions: dict[str, str]) -> Table:
    table = Table.grid(padding=(0, 2))
    for name, description in descriptions.items():
        table.add_row(text(name, "bold"), text(description))
    return table


def replay(outcome: ReplayVerdict) -> Group:
    stored = (
        f"its verdict was {outcome.verdict}" if outcome.verdict else "it was interrupted, and has no verdict"
    )
    if outcome.same:
        return Group(
            text("SAME", "bold green") + text(f"  all {outcome.trials} trials are identical; {stored}")
        )
    summary = text(f"  {len(outcome.differences)} differences in {outcome.trials} trials; {stored}")
    lines = outcome.differences[:_MOST_LISTED] + outcome.changes
    return Group(*map(text, lines), text("DIFFERENT", "bold red") + summary)
