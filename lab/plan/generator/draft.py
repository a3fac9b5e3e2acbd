"""A draft: a generated scenario as its author would write it. It can be changed one value at a time."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from mininet.topo import Topo
from msgspec import Struct
from msgspec.structs import asdict, replace

from lab.plan import recipes
from lab.plan.build import make_plan
from lab.plan.events import AnyEvent, Command, Event
from lab.plan.generator import fields
from lab.plan.generator.fields import TOPOLOGIES, Field
from lab.plan.metrics import (
    AnyMetric,
    CompletionTime,
    ConnectTime,
    DatagramLoss,
    Goodput,
    Instructions,
    Latency,
)
from lab.plan.network import Batches, Loss
from lab.plan.part import Part
from lab.plan.paths import AnyPath
from lab.plan.plan import Plan
from lab.plan.preconditions import Finishes
from lab.plan.script import Read, Write
from lab.plan.usual import Usual
from lab.plan.workloads import AnyWorkload, Connections, Datagrams, Workload

# Long enough for a stall to show as one. Samples of sockets would be most of its instructions.
_TIMING: dict[str, Any] = {"deadline": "30s", "sample_every": "500ms"}
MAIN, RIVAL = "main", "rival"  # the names of two workloads in one draft
_IPV6 = Field("", "ipv6", "choice", False, Usual(), (True, False))

Place = tuple[str | int, ...]  # from the draft down: names of fields, and indexes


def options_for(*keeps: AnyMetric) -> dict[str, Any]:
    """A drawn rate may fill the CPU. The two kernels' goodput is then their cost, and still compares."""
    return _TIMING | ({"cpu_bound": True} if any(isinstance(each, Goodput) for each in keeps) else {})


class Slot(NamedTuple):
    """One value in a draft."""

    place: Place
    field: Field
    value: Any

    @property
    def is_set(self) -> bool:
        return bool(self.value != self.field.default)


class Draft(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    topology: str
    options: dict[str, str | int | bool | Loss | Batches] = {}
    steps: tuple[AnyWorkload | AnyEvent | AnyPath, ...]
    ipv6: bool = False

    def topo(self) -> Topo:
        return TOPOLOGIES[self.topology](**self.options)

    def plan(self, *keeps: AnyMetric) -> Plan:
        """Raises InputError unless it is valid. By default it keeps every metric that applies to it."""
        checks: dict[str, Any] = {"given": Finishes(), "keeps": keeps or self.metrics()}
        return make_plan(self.topo(), *self.steps, ipv6=self.ipv6, **checks, **options_for(*keeps))

    @property
    def workloads(self) -> list[AnyWorkload]:
        return [step for step in self.steps if isinstance(step, Workload)]

    def metrics(self) -> list[AnyMetric]:
        """In the order in which a reader would rather hear of them."""
        talks = [each.as_conversation() for each in self.workloads if isinstance(each, Connections)]
        found: list[AnyMetric] = [CompletionTime()] if talks else []
        if any(talk.rounds * talk.flows * talk.repeat > 1 for talk in talks):
            found += [Latency(percentile=50), Latency(percentile=99)]
        found += [ConnectTime(percentile=99)] * bool(talks)
        found += [DatagramLoss()] * any(isinstance(each, Datagrams) for each in self.workloads)
        found += [Goodput()] * (len(talks) < len(self.workloads))
        for named in (each for each in self.workloads if each.name):  # of two, the slower hides the other
            found.append((DatagramLoss if isinstance(named, Datagrams) else CompletionTime)(of=named.name))
        # The lab's own work for an event on the timeline, such as to load a classifier, would count as cost.
        timed = any(isinstance(step, Event) and step.at is not None for step in self.steps)
        return found if timed else [*found, Instructions()]

    def slots(self) -> Iterator[Slot]:
        """Every value that the generator may change, whether or not it is given."""
        for name, field in fields.of_topology(self.topology).items():
            yield from _slots(("options", name), field, self.options.get(name, field.default))
        for index, step in enumerate(self.steps):
            yield from _slots_in(("steps", index), step)
        yield Slot(("ipv6",), _IPV6, self.ipv6)

    def with_value(self, slot: Slot, value: object) -> "Draft":
        """Raises InputError if a part does not take it."""
        changed: Draft = _changed(self, slot.place, value)
        usual = fields.of_topology(self.topology)
        return replace(changed, options={k: v for k, v in changed.options.items() if v != usual[k].default})

    def with_steps(self, *steps: AnyWorkload | AnyEvent | AnyPath) -> "Draft":
        """In place of its own. Workloads are named only if there are two, and a third is not valid."""
        names = iter((MAIN, RIVAL) if sum(isinstance(step, Workload) for step in steps) > 1 else (None,))
        named = (replace(s, name=next(names, RIVAL)) if isinstance(s, Workload) else s for s in steps)
        return replace(self, steps=tuple(named))

    def without_step(self, index: int) -> "Draft":
        return self.with_steps(*self.steps[:index], *self.steps[index + 1 :])

    def own_measure(self, measure: str) -> str:
        """Its name for a measure of a larger draft."""
        return measure if len(self.workloads) > 1 else re.sub(f" of ({MAIN}|{RIVAL})$", "", measure)

    def features(self) -> frozenset[str]:
        """What sets it apart from a plain plan, such as "Socket.method=splice" or "Vxlan"."""
        found = {type(step).__name__ for step in self.steps if not isinstance(step, Connections | Command)}
        found.update(recipes.name_of(step) or "Command" for step in self.steps if isinstance(step, Command))
        found.update(["a rival"] * (len(self.workloads) > 1))
        for slot in (slot for slot in self.slots() if slot.is_set):
            field, value = slot.field, slot.value
            if field.kind == "parts":
                found.update(type(each).__name__ for each in value if not isinstance(each, Read | Write))
            elif isinstance(value, dict):
                found.update(value)
            elif (
                field.optional
                and field.kind not in ("host", "node")
                and field.name != "at"
                and not isinstance(field.default, Part)
            ):
                named = f"={value}" if field.kind == "choice" and isinstance(value, str) else ""
                found.add(f"{field.owner}.{field.name}{named}".removeprefix("."))
        return frozenset(found)


def _slots(place: Place, field: Field, value: object) -> Iterator[Slot]:
    if field.drawn:
        yield Slot(place, field, value)
        if isinstance(value, Part):
            yield from _slots_in(place, value)
        elif field.kind == "parts" and isinstance(value, tuple):
            for index, each in enumerate(value):
                yield from _slots_in((*place, index), each)


def _slots_in(place: Place, part: Part) -> Iterator[Slot]:
    for name, field in fields.of_part(type(part)).items():
        yield from _slots((*place, name), field, getattr(part, name))


def _changed(whole: Any, place: Place, value: object) -> Any:
    if not place:
        return value
    key, *rest = place
    if isinstance(key, int):
        return (*whole[:key], _changed(whole[key], tuple(rest), value), *whole[key + 1 :])
    parts = whole if isinstance(whole, dict) else asdict(whole)
    return type(whole)(**parts | {key: _changed(parts.get(key), tuple(rest), value)})
