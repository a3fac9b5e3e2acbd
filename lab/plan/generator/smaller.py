"""The drafts that are one step simpler than a given one, for shrinking it."""

import contextlib
from collections.abc import Iterator

from lab.errors import InputError
from lab.plan.generator import quantities
from lab.plan.generator.draft import Draft, Slot
from lab.plan.generator.fields import REQUIRED
from lab.plan.part import Part
from lab.plan.workloads import Workload


def _without(items: tuple[object, ...]) -> Iterator[tuple[object, ...]]:
    return (items[:at] + items[at + 1 :] for at in range(len(items)))


def _fewer(slot: Slot) -> Iterator[object]:
    if slot.is_set and slot.field.default is not REQUIRED and not isinstance(slot.field.default, Part):
        yield slot.field.default
    if slot.field.kind == "parts":
        yield from _without(slot.value)
    elif slot.field.kind == "counts" and len(slot.value) > 1:
        yield from (slot.value[: len(slot.value) // 2], slot.value[1:])


def _lighter(slot: Slot) -> Iterator[object]:
    """Less traffic, and rounder numbers."""
    field = slot.field
    if slot.is_set and field.kind in quantities.KINDS:
        amount = field.kind == "count" or (field.kind == "size" and not field.optional)
        if amount and slot.place[0] == "steps":
            yield quantities.scaled(field, slot.value, 0.4, 1)
        yield quantities.scaled(field, slot.value, 1, 1)


def _valid(draft: Draft, changes: list[tuple[Slot, object]]) -> Iterator[tuple[str, Draft]]:
    for slot, value in changes:
        with contextlib.suppress(InputError):
            if value != slot.value and (changed := draft.with_value(slot, value)).plan():
                place = [part for part in slot.place if isinstance(part, str)]
                yield f"{place}: {slot.value} to {value}", changed


def with_less(draft: Draft) -> Iterator[tuple[str, Draft]]:
    """Each lacks one step, one option or one part of a script, and comes with a name for that change."""
    for at in sorted(range(len(draft.steps)), key=lambda at: isinstance(draft.steps[at], Workload)):
        with contextlib.suppress(InputError):
            if (changed := draft.without_step(at)).plan():
                yield f"no {draft.steps[at]}", changed
    yield from _valid(draft, [(slot, value) for slot in draft.slots() for value in _fewer(slot)])


def with_smaller_numbers(draft: Draft) -> Iterator[tuple[str, Draft]]:
    yield from _valid(draft, [(slot, value) for slot in draft.slots() for value in _lighter(slot)])
