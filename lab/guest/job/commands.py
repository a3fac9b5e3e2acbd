"""Set-up commands as operations, and what it means when one fails."""

import os
import re
import shlex
import string
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import PurePosixPath

from lab.evidence.block import Failure
from lab.guest.job import shaping
from lab.guest.job.fabric import Fabric
from lab.guest.job.ops import op, strings
from lab.plan.events import Command
from lab.plan.plan import Plan

LIMIT_S = 30
_BATCHED = ("ip", "tc")  # starting a program costs a guest as much as a short trial does
_PLAIN_WORD = re.compile(r"[\w:./@,=+-]+")
# How the tools say that the kernel has no such thing. For a rule, nft's words are those for a missing table.
_LACKING = re.compile(
    r"not supported|Unknown device type|qdisc kind is unknown|qdisc not found|classifier not found"
    r"|Failed to load TC action|type not found|Protocol not available|Scheduler or persistence engine",
    re.IGNORECASE,
)
_NOT_FOUND = re.compile(r"No such file or directory|Function not implemented|algorithm", re.IGNORECASE)


def environment(plan: Plan, extra: dict[str, str] | None = None) -> bytes:
    """The environment of a packed program."""
    packed = [PurePosixPath(path) for path in plan.files]
    usual = {
        "PATH": ":".join(sorted({str(path.parent) for path in packed if ".so" not in path.name})),
        # The guest has no ld.so.cache.
        "LD_LIBRARY_PATH": ":".join(sorted({str(path.parent) for path in packed if ".so" in path.name})),
        "HOME": "/tmp",
    }
    return strings(f"{key}={value}" for key, value in (usual | (extra or {})).items())


def _batch_of(words: Sequence[str]) -> str | None:
    plain = len(words) > 1 and not words[1].startswith("-") and all(map(_PLAIN_WORD.fullmatch, words))
    return words[0] if plain and words[0] in _BATCHED else None


def run(
    plan: Plan, fabric: Fabric, node: str, commands: Iterable[Sequence[str]], *, text: str = "", why: str = ""
) -> Iterator[bytes]:
    """Runs commands on a node, in order. `text` is their input, and `why` follows the node in a message."""

    def one(words: Sequence[str], given: str, shown: Iterable[Sequence[str]]) -> bytes:
        return op(
            "command",
            node=fabric.nodes[node],
            argv=strings((plan.programs[words[0]], *words[1:])),
            environment=environment(plan),
            input=given,
            limit=LIMIT_S * 10**9,
            doing="\n".join((f"on {node}{why}", *map(shlex.join, shown))),
        )

    for program, group in groupby(commands, lambda words: None if text else _batch_of(words)):
        each = list(group)
        if program:
            yield one((program, "-batch", "-"), "".join(" ".join(words[1:]) + "\n" for words in each), each)
        else:
            yield from (one(words, text, [words]) for words in each)


class _Template(string.Template):
    braceidpattern = r"[^{}\s]+"


def _variables(fabric: Fabric, node: str) -> dict[str, str]:
    """`$NAME` is a node's address. For a neighbour, `$dev_NAME` is the device that leads to it, and
    `$queue_NAME` is tc's words for the place of that device's queue, behind the lab's shaper.
    """
    lines = {port.line.node for port in fabric.ports if port.line}  # which have no address
    found = {name: str(fabric.address(name)) for name in fabric.nodes if name not in lines}
    for port in fabric.ports_of(node):
        found[f"dev_{port.direction[1]}"] = port.device
        found[f"queue_{port.direction[1]}"] = shaping.place_of_queue(port)
    return found


def of_event(plan: Plan, fabric: Fabric, event: Command) -> Iterator[bytes]:
    for node in [event.on] if event.on else plan.network.hosts:
        variables = _variables(fabric, node)
        lines, text = (_Template(each).safe_substitute(variables) for each in (event.lines, event.input))
        why = f" at {event.at}" if event.at else ""
        yield from run(plan, fabric, node, Command(lines).commands, text=text, why=why)


def failure(doing: str, status: int, output: str, unprovided: Sequence[str]) -> Failure:
    """Which command failed, where and why. `unprovided` is the modules that the kernel asked for in vain."""
    where, *lines = doing.splitlines()
    said, _, number = output.strip().partition("Command failed -:")
    line = lines[min(int(number) if number.isdigit() else 1, len(lines)) - 1]
    said = " ".join(text.strip() for text in said.splitlines() if text.strip(" ^~"))
    if status < 0:
        why = f"did not end within {LIMIT_S} s"
    elif os.WIFSIGNALED(status):
        why = f"was ended by signal {os.WTERMSIG(status)}"
    else:
        why = f"exited with {os.WEXITSTATUS(status)}"
    message = f"`{line}` {where} {why}" + (f": {said}" if said else "")
    wanted = [name for name in unprovided if not name.startswith("netdev-")]  # as for any unknown name
    if _LACKING.search(said) or (wanted and _NOT_FOUND.search(said)):
        lacks = f"has no module for {wanted[-1]}" if wanted else "lacks a feature"
        return Failure(kind="missing-feature", message=f"the kernel {lacks}, so {message}", skippable=True)
    return Failure(kind="command", message=message)
