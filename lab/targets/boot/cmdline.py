"""A kernel's command line, split as the kernel splits it."""

import re

_WORD = re.compile(r'(?:[^\s"]|"[^"]*+"?)++')


def parameters(cmdline: str) -> list[tuple[str, str | None]]:
    """Each name and its value, if it has one. What follows "--" is for init."""
    found: list[tuple[str, str | None]] = []
    for word in _WORD.findall(cmdline):
        if word == "--":
            break
        name, equals, value = word.replace('"', "").partition("=")
        found.append((name, value if equals else None))
    return found


def word(name: str, value: str | None) -> str:
    text = name if value is None else f"{name}={value}"
    if not re.search(r"\s", text) and text not in ("", "--"):
        return text
    return f'{name}="{value}"' if value is not None and not re.search(r"\s", name) else f'"{text}"'
