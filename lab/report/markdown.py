"""A run's summary for a pull request, in GitHub's Markdown."""

import re
from collections.abc import Iterator
from itertools import groupby

from lab.report import phrases
from lab.report.account import Account, Cause
from lab.report.sections import Section

# A comment takes 65,536 characters. Bytes are never fewer, and a pipeline may add a line of its own.
MOST_BYTES = 64_000
_MOST_LISTED = 8
_MOST_CHARACTERS = 400
_MOST_COMMAND_CHARACTERS = 2000
_MARKS = {"pass": "✅", "reproduced": "✅", "regression": "❌", "error": "💥", "waived": "⏭️"}

# Only plain words and numbers stand bare. Anything else could be markup, a link, a mention or an emoji.
_PLAIN = re.compile(
    r"[(“]?([A-Za-z]+(['-][A-Za-z]+)*|[-+]?[0-9]+([.,][0-9]+)*%?|[kMG]?bit/s|p[0-9]+)[)”]?[,.;:]?"
)
_COMMIT = re.compile(r"[0-9a-fA-F]{7}")


def _code(text: str) -> str:
    """On one line, and with no bar, which would end a table's cell even here."""
    flat = " ".join(phrases.printable(text, _MOST_CHARACTERS).split()).replace("|", "¦")
    fence, pad = _fence(flat, 1), " " * ("`" in flat)
    return f"{fence}{pad}{flat}{pad}{fence}" if flat else ""


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def prose(text: str) -> str:
    """Text from anywhere, safe anywhere in a line. A number at its start would open a list."""
    words = phrases.printable(text, _MOST_CHARACTERS).split()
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


def _cause(cause: Cause) -> str:
    name = f"**{prose(cause.signature)}**: " if cause.signature else ""
    more = f" and {len(cause.sections) - 1} more" * (len(cause.sections) > 1)
    remedy = f"\n  - Remedy: {prose(cause.advice)}" if cause.advice else ""
    return f"{name}{prose(cause.summary)} (in {_code(cause.sections[0].verdict.id)}{more}){remedy}"


def _opening(account: Account) -> Iterator[str]:
    yield f"## {_mark(account.outcome)} tcplab: {account.label}\n"
    yield prose(account.headline)
    yield from _listing("Why", [_cause(cause) for cause in account.causes])
    yield from _listing("Sysctls that differ", [*map(_code, account.differences)])
    yield from _listing("What a pass here does not exclude", [*map(prose, account.limits)])
    yield from _listing("Warnings", [*map(prose, account.warnings)])
    yield from _listing("What ran", [f"{prose(role)}: {_code(k)}" for role, k in account.kernels.items()])
    yield f"\nIn {prose(account.clock)}. {account.clock_caveat}"


def _rows(section: Section, *, compared: bool) -> Iterator[str]:
    verdict = section.verdict
    first = [f"{_mark(section.outcome)} {section.outcome.replace('-', ' ')}", _code(verdict.id)]
    for at, metric in enumerate(verdict.metrics):
        cells = [*([""] * 2 if at else first), prose(metric.name)]
        cells += [prose(phrases.typical(side.values[at], metric.unit)) for side in section.pair]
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
    heads = ["", "scenario", "metric", *(prose(side.label) for side in found[0].pair)]
    heads += ["change", "interval", "tolerance"] * compared
    yield f"\n| {' | '.join(heads)} |\n|{'---|' * 3}{'--:|' * (len(heads) - 3)}"
    for section in found:
        yield "\n".join(_rows(section, compared=compared))


def _details(account: Account) -> Iterator[str]:
    """What matters most comes first, since the end may be cut."""
    compared = account.manifest.command == "gate" and account.outcome != "no-verdict"
    failing = [section for section in account.sections if section.outcome != "pass"]
    if failing:
        yield from _table(failing, compared=compared)
    if rerun := next((section.verdict.rerun for section in failing if section.verdict.rerun), ""):
        command = phrases.printable(rerun, _MOST_COMMAND_CHARACTERS)
        fence = _fence(command, 3)
        yield f"\nTo run {'the first' if len(failing) > 1 else 'it'} again:\n\n{fence}sh\n{command}\n{fence}"
    if passes := [section for section in account.sections if section.outcome == "pass"]:
        yield f"\n<details><summary>{phrases.counted(len(passes), 'scenario')} passed</summary>"
        yield from _table(passes, compared=compared)
        yield "\n</details>"


def summary(account: Account) -> str:
    closing = f"\nThe evidence is in `report.html` of the run {_code(account.name)}.\n"
    lines: list[str] = []
    room = MOST_BYTES - len(closing.encode()) - 300  # for the note on a cut
    for line in (*_opening(account), *_details(account)):
        room -= len(line.encode(errors="replace")) + 1
        if room < 0:
            lines += ["\n</details>"] * any(each.startswith("\n<details>") for each in lines)
            lines.append(f"\n**Cut here to fit a comment.** In all: {account.tally}.")
            break
        lines.append(line)
    return "\n".join([*lines, closing])
