"""A backend runs a plan's trials on a target. Each is a module here that defines `create`."""

import importlib
import pkgutil
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lab import images, targets
from lab.errors import InputError
from lab.evidence.block import Block, Failure, Survey
from lab.evidence.screening import ScreenedBlock
from lab.evidence.trial import Trial
from lab.guest.job.screening import ScreenRequest
from lab.guest.machine import GuestLost
from lab.plan.metrics import Instructions
from lab.plan.plan import Plan
from lab.targets import Target


@dataclass(frozen=True, kw_only=True)
class Setup:
    """Which backend, and how it is to run. Plain data, so that it can go to another machine."""

    name: str = "virtual"
    watchdog_s: float
    use_cache: bool = False
    inventory: str | None = None  # Ansible's, for a backend that logs in to machines

    def __post_init__(self) -> None:
        if not self.watchdog_s > 0:
            raise InputError(f"--watchdog must be above 0 seconds, not {self.watchdog_s:g}")


class Clock(NamedTuple):
    """The time that a backend's trials run in. Results on different clocks are never compared."""

    name: str
    repeatable: bool  # a block gives the same trials whatever else the machine is doing


VIRTUAL_CLOCK, REAL_CLOCK = Clock("virtual", repeatable=True), Clock("real", repeatable=False)


class Terminal(NamedTuple):
    fd: int  # a pseudo-terminal, whose master is joined to the user's own
    script: str | None  # commands to run in place of a prompt


def skip(reason: str) -> GuestLost:
    """The exception with which a backend skips a plan that it cannot run. It becomes the block's failure."""
    return GuestLost(Failure(kind="skipped", message=f"skipped: {reason}"))


def beyond_real_time(plan: Plan) -> str | None:
    """Why no backend in real time can measure the plan, if none can."""
    counts = any(isinstance(metric, Instructions) for metric in plan.keeps)
    return "only virtual time counts instructions" if counts else None


class Backend(ABC):
    """Runs trials on a target, from any thread. What goes wrong in a target is returned as a `Failure`."""

    name: str
    clock: Clock
    has_shell = False
    versions: dict[str, str]  # of whatever else decides the results

    def resolve(self, spec: str | None, say: Callable[[str], None]) -> Target:
        """Finds the target that a user wrote or, with no spec, this backend's usual one."""
        if spec and spec.startswith("ssh:"):
            raise InputError(f"{spec} is a machine, and needs --backend ssh")
        return images.resolve(targets.distribution_kernel() if spec is None else spec, say=say)

    def prepare(self, plans: Sequence[Plan], say: Callable[[str], None]) -> None:  # noqa: B027
        """Fetches what else the plans need, so that a mistake in them costs no boot."""

    @abstractmethod
    def survey(self, target: Target) -> Survey:
        """Starts the target, applies its settings, and asks the kernel about itself."""

    @abstractmethod
    def run(
        self, plan: Plan, target: Target, seeds: tuple[int, ...], on_trial: Callable[[Trial], None]
    ) -> Block:
        """Runs one block of trials on a fresh machine."""

    def screen(
        self, requests: Sequence[ScreenRequest], target: Target, on_plan: Callable[[], None]
    ) -> ScreenedBlock:
        """Runs one trial each of many small plans. One that ends the guest loses only itself."""
        raise InputError(
            f"one trial says nothing in real time: screening needs virtual time, not {self.name}"
        )

    def functions(self, target: Target) -> dict[str, str]:
        """The kernel functions that a profile can name, each with its subsystem."""
        return {}

    def stacks(self, plan: Plan, target: Target, seed: int) -> dict[str, int]:
        """One trial's instructions by call stack, whose functions are joined by semicolons."""
        return {}

    def shell(self, plan: Plan, target: Target, terminal: Terminal) -> None:
        """Brings the plan's topology up, and returns when the user has left the prompt."""
        raise NotImplementedError


def create(setup: Setup, stop: threading.Event) -> Backend:
    present = [module.name for module in pkgutil.iter_modules(__path__)]
    if setup.name not in present or not _defines_one(setup.name):
        names = ", ".join(filter(_defines_one, present))
        raise InputError(f"there is no backend {setup.name!r}. The backends: {names}")
    backend: Backend = importlib.import_module(f"{__name__}.{setup.name}").create(setup, stop)
    return backend


def _defines_one(module: str) -> bool:
    return hasattr(importlib.import_module(f"{__name__}.{module}"), "create")
