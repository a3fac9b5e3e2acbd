"""Draws new drafts, and drafts near a given one. All that it returns is valid and small."""

import contextlib
from collections.abc import Callable, Collection, Sequence
from functools import partial
from random import Random
from typing import Any, TypeVar

from msgspec.structs import replace

from lab.errors import InputError
from lab.plan import topologies
from lab.plan.events import AnyEvent, Command
from lab.plan.generator import fields, quantities, source
from lab.plan.generator.draft import Draft, Slot
from lab.plan.generator.effort import effort, has_idle_parts
from lab.plan.generator.fields import REQUIRED, Field
from lab.plan.network import Network, from_topo
from lab.plan.part import Part
from lab.plan.paths import AnyPath
from lab.plan.plan import Plan
from lab.plan.recipes import recipes
from lab.plan.workloads import AnyWorkload

_Item = TypeVar("_Item")

# How many a new draft gets, by weight. Few faults need over three, but six hold twenty sets of three.
_FEATURES = {1: 1, 2: 1.5, 3: 2, 4: 2.5, 5: 2.5, 6: 2, 7: 1}
_KINDS_OF_FEATURE: dict[object, int] = {
    # A value that the draft does not set yet
    "steps": 41,
    "options": 30,
    "ipv6": 5,
    # A further step
    AnyEvent: 15,
    AnyPath: 8,
    Command: 7,
    AnyWorkload: 4,
}
_CHANGES = {1: 3, 2: 2.5, 3: 2, 5: 1.5}  # between a draft and one near it
_MOST_FEATURES, _MOST_STEPS = 14, 6
# The most that a draft may take, by weight. Building and ending its topology takes about 15 million.
_INSTRUCTIONS = {5e6: 5, 12e6: 4, 30e6: 1}
_MOST_SECONDS = 8
_ATTEMPTS = 200


def _bypasses_a_path(plan: Plan) -> bool:
    """A host's recipe works on its NIC, which a path may have covered or taken away."""
    commanded = (event.on for event in plan.events if isinstance(event, Command))
    return bool(plan.paths) and any(node in plan.network.hosts for node in commanded)


class Generator:
    """The same seed gives the same drafts. It leaves out any with a feature in `banned`."""

    def __init__(self, seed: int | str, banned: Collection[str] = ()) -> None:
        self._random, self._banned = Random(seed), banned

    def fresh(self) -> Draft:
        while True:
            topology = self._weighted(topologies.WEIGHTS)
            workload, count = self._one_of(fields.drawable(AnyWorkload)), self._weighted(_FEATURES)
            most = self._weighted(_INSTRUCTIONS)
            draft = self._valid(partial(self._plain, topology, workload), most)
            for _ in range(count):
                draft = draft and self._valid(partial(self._with_feature, draft), most)
            if draft:
                return draft

    def near(self, draft: Draft) -> Draft:
        """A draft with a few things changed: a value, a feature more, or one less."""
        changes = {self._rescaled: 5.0, self._redrawn: 2, self._with_feature: 3, self._with_less: 3}
        most = max(
            self._weighted(_INSTRUCTIONS), min(1.5 * effort(draft.plan()).instructions, max(_INSTRUCTIONS))
        )
        for _ in range(self._weighted(_CHANGES)):
            change = self._weighted(changes)
            draft = self._valid(partial(change, draft), most, attempts=12) or draft
        return draft

    def nudged(self, draft: Draft, *, sizes: bool) -> Draft:
        """The draft with its times and rates, and perhaps its larger sizes, changed by a few percent."""

        def nudge() -> Draft:
            changed = draft
            for slot in draft.slots():
                kind, value = slot.field.kind, slot.value
                given = slot.is_set or slot.field.usual.always
                large = sizes and kind == "size" and given and quantities.number(slot.field, value) > 100
                if large or (given and kind in ("duration", "rate")):
                    factor = 1 + self._random.choice((-1, 1)) * self._random.uniform(0.01, 0.08)
                    changed = changed.with_value(slot, quantities.scaled(slot.field, value, factor, 4))
            changed.plan()
            return changed

        for _ in range(8):
            with contextlib.suppress(InputError):
                return nudge()
        return draft

    def _valid(self, make: Callable[[], Draft], most: float, attempts: int = _ATTEMPTS) -> Draft | None:
        for _ in range(attempts):
            with contextlib.suppress(InputError):
                draft = make()
                features = draft.features()
                if len(features) <= _MOST_FEATURES and features.isdisjoint(self._banned):
                    cost = effort(plan := draft.plan())
                    small = cost.instructions <= most and cost.seconds <= _MOST_SECONDS
                    telling = small and not has_idle_parts(plan, cost) and not _bypasses_a_path(plan)
                    if telling and source.is_short(draft):
                        return draft
        return None

    def _weighted(self, weights: dict[_Item, Any]) -> _Item:
        return self._random.choices(list(weights), list(weights.values()))[0]

    def _one_of(self, parts: Sequence[type[Part]]) -> type[Part]:
        return self._weighted({part: part.weight for part in parts})

    def _slot(self, slots: Sequence[Slot]) -> Slot:
        if not slots:
            raise InputError("the draft has no such value")
        return self._random.choices(slots, [slot.field.usual.weight for slot in slots])[0]

    def _plain(self, topology: type, workload: type[Part]) -> Draft:
        always = (field for field in fields.of_topology(topology.__name__).values() if field.usual.always)
        options: dict[str, Any] = {field.name: quantities.draw(field, self._random) for field in always}
        step = self._part(workload, from_topo(topology(**options)))
        return Draft(topology=topology.__name__, options=options, steps=(step,))

    def _with_feature(self, draft: Draft) -> Draft:
        where, network = self._weighted(_KINDS_OF_FEATURE), from_topo(draft.topo())
        if not isinstance(where, str):
            return draft.with_steps(*draft.steps, self._step(where, network))
        unset = (s for s in draft.slots() if s.place[0] == where and s.field.optional and not s.is_set)
        slot = self._slot([slot for slot in unset if not isinstance(slot.value, Part)])
        return draft.with_value(slot, self._value(slot.field, network))

    def _step(self, kind: object, network: Network) -> Any:
        if kind is Command:
            if not (commands := recipes(network)):
                raise InputError("the topology has no link")
            return self._random.choice(commands)
        step = self._part(part := self._one_of(fields.drawable(kind)), network)
        if kind is not AnyWorkload:
            return step
        later = self._value(fields.of_part(part)["at"], network)
        return replace(step, at=self._random.choice((step.at, later)))

    def _with_less(self, draft: Draft) -> Draft:
        given = [slot for slot in draft.slots() if slot.is_set and slot.field.optional]
        if (index := self._random.randrange(len(given) + len(draft.steps)) - len(given)) >= 0:
            return draft.without_step(index)
        return draft.with_value(given[index], given[index].field.default)

    def _given(self, draft: Draft) -> list[Slot]:
        return [slot for slot in draft.slots() if slot.is_set or slot.field.usual.always]

    def _rescaled(self, draft: Draft) -> Draft:
        slot = self._slot([slot for slot in self._given(draft) if slot.field.kind in quantities.KINDS])
        factor = self._random.choice((1.3, 2, 4)) ** self._random.choice((-1, 1))
        return draft.with_value(slot, quantities.scaled(slot.field, slot.value, factor))

    def _redrawn(self, draft: Draft) -> Draft:
        slot = self._slot([slot for slot in self._given(draft) if not isinstance(slot.field.default, Part)])
        return draft.with_value(slot, self._value(slot.field, from_topo(draft.topo())))

    def _part(self, part: type[Part], network: Network) -> Any:
        """A part with what it must have, and as few of its other fields as make it valid."""
        drawn = [field for field in fields.of_part(part).values() if field.drawn]
        hosts = self._random.sample(network.hosts, min(2, len(network.hosts))) * 2
        values = {
            field.name: hosts.pop() if field.kind == "host" else self._value(field, network)
            for field in drawn
            if field.default is REQUIRED or field.usual.always
        }
        rest = [field for field in drawn if field.name not in values]
        for count in (0, 1, 1, 1, 2, 2, 2, 2):
            more = self._random.choices(rest, [field.usual.weight for field in rest], k=count) if rest else ()
            with contextlib.suppress(InputError):
                return part(**values | {field.name: self._value(field, network) for field in more})
        raise InputError(f"no valid {part.__name__} was drawn")

    def _value(self, field: Field, network: Network) -> Any:
        random = self._random
        match field.kind:
            case "choice":
                return random.choice([value for value in field.among if value != field.default])
            case "host":
                return random.choice(network.hosts)
            case "node":
                return random.choice((*network.hosts, *network.switches))
            case "link" if network.links:
                return random.choice(network.links).ends
            case "link":
                raise InputError("the topology has no link")
            case "part":
                return self._part(self._one_of(field.among), network)
            case "parts":
                count = random.randint(2, _MOST_STEPS - 2)
                return tuple(self._part(self._one_of(field.among), network) for _ in range(count))
            case "counts":  # one, a run, or a few apart
                first, step = int(quantities.draw(field, random)), random.choice((1, 1, 2, 7, 20))
                return tuple(first + step * n for n in range(random.choice((1, 1, 2, 3, 5, 10))))
        return quantities.draw(field, random)
