"""Writes a draft, or stored plans, as an ordinary scenario file."""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from lab.plan.generator import fields
from lab.plan.generator.draft import Draft, options_for
from lab.plan.metrics import AnyMetric
from lab.plan.part import Part
from lab.plan.plan import Plan
from lab.plan.preconditions import Finishes

_WIDTH, _INDENT = 110, "    "
_MOST_LINES, _LONGEST_SENTENCE, _SENTENCE_LINES = 30, 300, 4
_VERBATIM: dict[str, Any] = {"drop_whitespace": False, "replace_whitespace": False, "expand_tabs": False}
_OPTIONS = ("given", "keeps", "deadline", "sample_every", "trials", "most_trials", "cpu_bound", "known_fault")


class _Name(NamedTuple):
    name: str


class _Call(NamedTuple):
    name: str
    arguments: Sequence[tuple[str, object]]  # each with its keyword, or with "" if it has none


def _call(part: Part) -> _Call:
    """With only the fields that differ from their defaults. A lone one that is required needs no keyword."""
    known = fields.of_part(type(part))
    given = [(name, value) for name in known if (value := getattr(part, name)) != known[name].default]
    first = next(iter(type(part).__match_args__), None)
    lone = len([field for field in known.values() if field.default is msgspec.NODEFAULT]) <= 1
    return _Call(type(part).__name__, [("" if name == first and lone else name, v) for name, v in given])


def expression(value: object) -> str:
    """A value as Python, on one line."""
    match value:
        case Part():
            return expression(_call(value))
        case _Call(name, arguments):
            return f"{name}({', '.join(_argument(*each) for each in arguments)})"
        case _Name(name):
            return name
        case tuple():
            return f"({', '.join(map(expression, value))}{',' * (len(value) == 1)})"
        case str() | dict():
            return json.dumps(value, ensure_ascii=False)
    return repr(value)


def _argument(keyword: str, value: object) -> str:
    return f"{keyword}{'=' * bool(keyword)}{expression(value)}"


def _lines(keyword: str, value: object, indent: str) -> list[str]:
    """An argument on one line or, if that is too long, with its own arguments packed on further lines."""
    call = _call(value) if isinstance(value, Part) else value
    if type(call) is tuple:
        call = _Call("", [("", each) for each in call])
    if len(line := f"{indent}{_argument(keyword, value)},") <= _WIDTH:
        return [line]
    if isinstance(value, str) and not keyword:
        *pieces, last = textwrap.wrap(value, _WIDTH - len(indent) - 3, **_VERBATIM)
        return [*(indent + expression(piece) for piece in pieces), f"{indent}{expression(last)},"]
    if not isinstance(call, _Call):
        return [line]
    packed: list[str] = []
    for line in (line for each in call.arguments for line in _lines(*each, indent + _INDENT)):
        if packed and packed[-1].endswith(",") and len(packed[-1]) + len(line.strip()) < _WIDTH:
            packed[-1] += f" {line.strip()}"
        else:
            packed.append(line)
    return [f"{indent}{keyword}{'=' * bool(keyword)}{call.name}(", *packed, f"{indent}),"]


def _test(
    name: str, sentence: str, arguments: Sequence[tuple[str, object]], before: Sequence[str] = ()
) -> list[str]:
    plain = re.sub(r"[^ -~]", "?", sentence).replace("\\", "/").replace('"', "'")  # it may quote a kernel
    docstring = (
        _wrapped(f'"""{textwrap.shorten(plain, _LONGEST_SENTENCE, placeholder=" ...")}"""') if plain else []
    )
    body = [line for argument in arguments for line in _lines(*argument, 2 * _INDENT)]
    return ["", "", f"def test_{name}(lab):", *docstring, *before, "    lab.check(", *body, "    )"]


def _imports(names: set[str]) -> list[str]:
    listed = ", ".join(sorted(names))
    line = f"from lab import {listed}"
    return [line] if len(line) <= _WIDTH else ["from lab import (", *_wrapped(f"{listed},"), ")"]


def _names(value: object) -> Iterator[str]:
    """Of the classes and signatures that a value's expression needs."""
    value = _call(value) if isinstance(value, Part) else value
    if isinstance(value, _Call | _Name):
        yield from [value.name] * value.name[0].isupper()
        value = tuple(each for _, each in value.arguments) if isinstance(value, _Call) else ()
    for each in value if isinstance(value, tuple) else ():
        yield from _names(each)


def scenario_file(draft: Draft, metric: AnyMetric, name: str, sentence: str) -> str:
    arguments: list[tuple[str, object]] = [("", _Call(draft.topology, list(draft.options.items())))]
    arguments += [("", step) for step in draft.steps]
    arguments += [("given", Finishes()), ("keeps", metric), *[("ipv6", True)] * draft.ipv6]
    arguments += options_for(metric).items()
    return "\n".join([*_imports({*_names(_Call("check", arguments))}), *_test(name, sentence, arguments), ""])


def is_short(draft: Draft) -> bool:
    """Whether its file fits, whatever is said of it. A draft that cannot be shrunk is written as it is."""
    metric = max(draft.metrics(), key=lambda each: (len(options_for(each)), len(type(each).__name__)))
    return scenario_file(draft, metric, "it", "").count("\n") + _SENTENCE_LINES <= _MOST_LINES


def plans_file(plans: Mapping[str, tuple[str, Plan]]) -> str:
    """A scenario for each stored plan, by its name and with its description. Topologies are spelt out."""
    names, tests = set[str](), []
    for name, (description, plan) in plans.items():
        network = plan.network
        calls = [_Call("net.addHost", [("", host)]) for host in network.hosts]
        calls += [_Call("net.addSwitch", [("", switch)]) for switch in network.switches]
        calls += [
            _Call("net.addLink", [*(("", end) for end in link.ends), *_call(link).arguments[1:]])
            for link in network.links
        ]
        built = [
            "net = Topo()",
            *map(expression, calls),
            *[f"net.loopback_mtu = {network.loopback_mtu}"] * (not network.links),
        ]
        never = tuple(_Name(each.title().replace("-", "")) for each in plan.never)
        options = {
            field: getattr(plan, field)
            for field in _OPTIONS
            if getattr(plan, field) != fields.of_part(Plan)[field].default
        }
        arguments: list[tuple[str, object]] = [
            ("", each) for each in (_Name("net"), *plan.paths, *plan.events, *plan.workloads)
        ]
        arguments += [*options.items(), *[("never", never)] * bool(never), *[("ipv6", True)] * network.ipv6]
        names.update(_names((*calls, _Call("check", arguments))))
        tests += _test(name, description, arguments, [_INDENT + line for line in built])
    return "\n".join(["from mininet.topo import Topo", "", *_imports(names), *tests, ""])


def _wrapped(text: str) -> list[str]:
    indents = {"initial_indent": _INDENT, "subsequent_indent": _INDENT}
    return textwrap.TextWrapper(_WIDTH, break_long_words=False, break_on_hyphens=False, **indents).wrap(text)  # type: ignore[arg-type]
