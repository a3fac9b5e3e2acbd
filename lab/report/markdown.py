"""A run's summary for a pull request, in GitHub's Markdown.

All but plain words go in code spans, so that no foreign text becomes a link or a mention.
"""

import re
from collections.abc import Iterator
from itertools import groupby

from lab.report import phrases
from lab.report.run_report import FailureCause, RunReport, Section

# A comment takes 65,536 characters. Bytes are never fewer, and a pipeline may add a line of its own.
MOST_BYTES = 64_000
_MOST_LISTED = 8
_MOST_CHARACTERS = 700
_MOST_COMMAND_CHARACTERS = 2000
_MARKS = {"pass": "✅", "reproduced": "✅", "regression": "❌", "error": "💥", "waived": "⏭️", "skipped": "⏭️"}

# Only plain words and numbers stand bare. Anything else could be markup, a link, a mention or an emoji.
_PLAIN = re.compile(
    r"[(“]?([A-Za-z]+(['-][A-Za-z]+)*|[-+]?[0-9]+([.,][0-9]+)*%?|[kMG]?bit/s|p[0-9]+)[)”]?[,.;:]?"
)
_WORD = re.compile(r"[^ ]+(?: = [^ ]+)?")  # a setting stays in one piece
_COMMIT = re.compile(r"[0-9a-fA-F]{7}")


def _code(text: str) -> str:
    """A code span on one line. It has no `|`, which would end a table's cell even inside the span."""
    flat = " ".join(phrases.printable(text, _MOST_CHARACTERS).split()).replace("|", "¦")
    fence, pad = _fence(flat, 1), " " * ("`" in flat)
    return f"{fence}{pad}{flat}{pad}{fence}" if flat else ""


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def escaped(text: str) -> str:
    """Any text, with all that could be Markdown in code spans. That includes a leading `1.`, as of a list."""
    words = _WORD.findall(" ".join(phrases.printable(text, _MOST_CHARACTERS).split()))
    bare = [bool(_PLAIN.fullmatch(word)) and not _COMMIT.search(word) for word in words]
    if words and re.fullmatch(r"[0-9]+[.)]", words[0]):
        bare[0] = False
    runs = groupby(zip(bare, words, strict=True), key=lambda pair: pair[0])
    joined = ((plain, " ".join(word for _, word in run)) for plain, run in runs)
    return " ".join(run if plain else _code(run) for plain, run in joined)


def _mark(outcome: str) -> str:
    return _MARKS.get(outcome, "⚠️")


def _listing(title: str, items: list[str]) -> Iterator[str]:
    if items:
        more = [f"and {len(items) - _MOST_LISTED} more"] * (len(items) > _MOST_LISTED)
        yield f"\n**{title}**\n"
        yield from (f"- {item}" for item in items[:_MOST_LISTED] + more)


def _cause(cause: FailureCause) -> str:
    name = f"**{escaped(cause.signature)}**: " if cause.signature else ""
    more = f" and {len(cause.sections) - 1} more" * (len(cause.sections) > 1)
    remedy = f"\n  - Remedy: {escaped(cause.advice)}" if cause.advice else ""
    remedy += f"\n  - No setting is to blame. To find the commit: {_code(cause.bisect)}" * bool(cause.bisect)
    return f"{name}{escaped(cause.summary)} (in {_code(cause.sections[0].verdict.id)}{more}){remedy}"


def _opening(report: RunReport) -> Iterator[str]:
    yield f"## {_mark(report.outcome)} tcplab: {report.label}\n"
    yield escaped(report.headline)
    yield from _listing("Why", [_cause(cause) for cause in report.causes])
    yield from _listing(
        "Where the baseline is the worse one", [escaped(e.summary) for e in report.improvements]
    )
    yield from _listing("Settings that differ", [*map(_code, report.differences)])
    yield from _listing("What a pass here does not exclude", [*map(escaped, report.limits)])
    yield from _listing("Warnings", [*map(escaped, report.warnings)])
    yield from _listing("What ran", [f"{escaped(role)}: {_code(k)}" for role, k in report.kernels.items()])
    yield f"\nIn {escaped(report.clock)}. {report.clock_caveat}"


def _rows(section: Section, *, compared: bool) -> Iterator[str]:
    verdict = section.verdict
    first = [f"{_mark(section.outcome)} {section.outcome.replace('-', ' ')}", _code(verdict.id)]
    for at, metric in enumerate(verdict.metrics):
        cells = [*([""] * 2 if at else first), escaped(metric.name)]
        cells += [escaped(phrases.typical(side.values[at], metric.unit)) for side in section.pair]
        if compared:
            cells += [
                phrases.change(metric.change),
                phrases.span(metric.interval),
                phrases.share(metric.tolerance),
            ]
        yield f"| {' | '.join(cells)} |"
    if not verdict.metrics:
        yield f"| {' | '.join(first)} |"


def _table(found: list[Section], *, compared: bool) -> Iterator[str]:
    heads = ["", "scenario", "metric", *(escaped(side.label) for side in found[0].pair)]
    heads += ["change", "interval", "tolerance"] * compared
    yield f"\n| {' | '.join(heads)} |\n|{'---|' * 3}{'--:|' * (len(heads) - 3)}"
    for section in found:
        yield "\n".join(_rows(section, compared=compared))


def _details(report: RunReport) -> Iterator[str]:
    """The tables and the command to rerun. Failures come first, since the end may be cut."""
    compared = report.manifest.compares and report.outcome != "no-verdict"
    failing = [section for section in report.sections if section.outcome != "pass"]
    if failing:
        yield from _table(failing, compared=compared)
    if rerun := next((section.verdict.rerun for section in failing if section.verdict.rerun), ""):
        command = phrases.printable(rerun, _MOST_COMMAND_CHARACTERS)
        fence = _fence(command, 3)
        yield f"\nTo run {'the first' if len(failing) > 1 else 'it'} again:\n\n{fence}sh\n{command}\n{fence}"
    if passes := [section for section in report.sections if section.outcome == "pass"]:
        yield f"\n<details><summary>{phrases.counted(len(passes), 'scenario')} passed</summary>"
        yield from _table(passes, compared=compared)
        yield "\n</details>"


def summary(report: RunReport) -> str:
    closing = f"\nThe evidence is in `report.html` of the run {_code(report.name)}.\n"
    lines: list[str] = []
    room = MOST_BYTES - len(closing.encode()) - 300  # for the note on a cut
    for line in (*_opening(report), *_details(report)):
        room -= len(line.encode(errors="replace")) + 1
        if room < 0:
            lines += ["\n</details>"] * any(each.startswith("\n<details>") for each in lines)
            lines.append(f"\n**Cut here to fit a comment.** In all: {report.tally}.")
            break
        lines.append(line)
    return "\n".join([*lines, closing])
