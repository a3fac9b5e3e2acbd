"""The sysctls that an image sets as it boots. Lines are taken as literally as systemd takes them."""

import re
from collections.abc import Iterable, Iterator

from lab.targets import sysctl
from lab.targets.disk.tree import Tree
from lab.targets.image import dropins
from lab.targets.sysctl import Setting

_CLASSIC = "/etc/sysctl.conf"
_SYSTEMD = ("/usr/lib/systemd/systemd-sysctl", "/lib/systemd/systemd-sysctl")
_UNIT = "/etc/systemd/system/systemd-sysctl.service"
# The kernel takes the numbers and leaves the comment, which the lab's guest would report as a refusal.
_COMMENTED_NUMBERS = re.compile(r"(-?[0-9]++(?:[ \t]++-?[0-9]++)*+)[ \t]++[#;].*")


def from_files(tree: Tree, warnings: list[str]) -> tuple[Setting, ...]:
    if tree.resolve(_UNIT)[0] == "/dev/null":
        warnings.append(f"{_UNIT} is masked, so no sysctl file is applied")
        return ()
    paths = dropins.files(tree, "sysctl.d", warnings)
    classic = tree.resolve(_CLASSIC)[0]
    if not any(map(tree.file, _SYSTEMD)) and classic not in paths:
        paths.append(classic)  # as `sysctl --system` has it
    elif classic not in paths and any(dropins.lines(tree, classic)):
        warnings.append(f"{_CLASSIC} is not applied: systemd reads it only through a link in /etc/sysctl.d")
    return from_lines((line for path in paths for line in dropins.lines(tree, path)), warnings)


def from_lines(lines: Iterable[tuple[str, str]], warnings: list[str]) -> tuple[Setting, ...]:
    """Each line comes after its origin. One that cannot be read is skipped at boot, and so here."""

    def readable() -> Iterator[tuple[str, Setting | None]]:
        for origin, line in lines:
            try:
                yield _parse(line, origin)
            except ValueError as problem:
                warnings.append(f"{origin}: skipped, as at boot ({problem}): {line[:100]!r}")

    return sysctl.in_order(readable())


def _parse(line: str, origin: str) -> tuple[str, Setting | None]:
    optional = line.startswith("-")
    key, equals, value = (part.strip(" \t") for part in line.removeprefix("-").partition("="))
    if not equals and not optional:
        raise ValueError("expected `key = value`")
    if key.startswith("/proc/sys/"):
        raise ValueError("a key does not start with /proc/sys")
    path = sysctl.path_of(key)
    if not equals:
        return path, None
    if len(line) > 4096 or "\0" in value:
        raise ValueError("the line is too long, or is not text")
    if commented := _COMMENTED_NUMBERS.fullmatch(value):
        value = commented[1]
    return path, Setting(path, re.sub(r"[ \t]+", " ", value), optional, origin, from_image=True)
