"""A backend runs a plan's trials on a target. Each is a module here that defines `create`."""

import importlib
import threading
from collections.abc import Callable, Mapping
from typing import Protocol

from lab.errors import InputError
from lab.evidence.block import Block, Survey
from lab.evidence.trial import Trial
from lab.plan.plan import Plan
from lab.targets import Target

NAMES = ("virtual",)


class Cancelled(Exception):
    """The run was stopped while this piece of it was under way."""


class Backend(Protocol):
    """Safe to call from several threads. What goes wrong in a target is returned as a `Failure`."""

    name: str
    clock: str  # "virtual" or "real"; results on different clocks are never compared
    versions: dict[str, str]  # of whatever else decides the results

    def survey(self, target: Target) -> Survey: ...

    def run(
        self,
        plan: Plan,
        contents: Mapping[str, bytes],
        target: Target,
        seeds: tuple[int, ...],
        on_trial: Callable[[Trial], None],
    ) -> Block:
        """Run one block from a fresh machine. `contents` holds the plan's files, by SHA-256."""


def create(name: str, *, stop: threading.Event, watchdog_s: float, use_cache: bool = False) -> Backend:
    if name not in NAMES:
        raise InputError(f"there is no backend {name!r}. The backends: {', '.join(NAMES)}")
    backend: Backend = importlib.import_module(f"{__name__}.{name}").create(
        stop=stop, watchdog_s=watchdog_s, use_cache=use_cache
    )
    return backend
