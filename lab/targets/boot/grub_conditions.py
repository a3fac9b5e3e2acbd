"""GRUB's `test` command, also written `[`."""

import operator
import re
from collections.abc import Callable, Sequence

_TEXTS = {"=": operator.eq, "==": operator.eq, "!=": operator.ne, "<": operator.lt, ">": operator.gt}
_NUMBERS = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def holds(words: Sequence[str], file_test: Callable[[str, str], bool]) -> bool:
    """`file_test` takes -e, -f, -d or -s, and a path."""
    # For each open bracket: whether an earlier alternative held, whether this one does so far, and a "!".
    outer: list[tuple[bool, bool, bool]] = []
    earlier, current, negate = False, bool(words), False
    at = 0
    while at < len(words):
        word, following = words[at], words[at + 1 : at + 3]
        value, used = None, 1
        if len(following) == 2 and following[0] in _TEXTS:
            value, used = _TEXTS[following[0]](word, following[1]), 3
        elif len(following) == 2 and following[0] in _NUMBERS:
            value, used = _NUMBERS[following[0]](_number(word), _number(following[1])), 3
        elif following and word in ("-e", "-f", "-d", "-s"):
            value, used = file_test(word, following[0]), 2
        elif following and word in ("-n", "-z"):
            value, used = bool(following[0]) == (word == "-n"), 2
        elif word == "!":
            negate = not negate
        elif word == "-o":
            earlier, current = earlier or current, True
        elif word == "(":
            outer.append((earlier, current, negate))
            earlier, current, negate = False, True, False
        elif word == ")" and outer:
            value = earlier or current
            earlier, current, negate = outer.pop()
        elif word != "-a":
            value = bool(word)
        if value is not None:
            current, negate = current and value != negate, False
        at += used
    return earlier or current


def _number(text: str) -> int:
    found = re.match(r"-?[0-9]{1,18}", text)
    return int(found[0]) if found else 0
