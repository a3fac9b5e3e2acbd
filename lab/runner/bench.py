"""A backend, and as many guests side by side as there are cores."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

from lab import backends
from lab.errors import InputError
from lab.evidence.block import Block, Failure, Survey
from lab.evidence.trial import Trial
from lab.plan.plan import MOST_TRIALS, Plan
from lab.runner.request import guests
from lab.targets import Target

BLOCK_TRIALS = 8


class Progress(Protocol):
    def say(self, message: str) -> None: ...

    def expect(self, trials: int) -> None: ...

    def advance(self) -> None: ...


def blocks_of(seed: int, start: int, end: int) -> list[tuple[int, ...]]:
    """The seeds of trials `start` to `end`. Trials of one boot affect each other, so --jobs has no say."""
    first = seed * MOST_TRIALS
    return [
        tuple(range(first + at, first + min(at + BLOCK_TRIALS, end)))
        for at in range(start, end, BLOCK_TRIALS)
    ]


class Bench:
    def __init__(self, backend: backends.Backend, pool: ThreadPoolExecutor, progress: Progress) -> None:
        self.backend, self._pool, self.progress = backend, pool, progress
        self._hung: list[Target] = []

    def survey(self, targets: Iterable[Target]) -> list[Survey]:
        return list(self._pool.map(self.backend.survey, targets))

    def submit(
        self,
        plan: Plan,
        contents: Mapping[str, bytes],
        target: Target,
        seeds: tuple[int, ...],
        *,
        on_trial: Callable[[Trial], None] = lambda _: None,
        on_block: Callable[[Block], None] = lambda _: None,
    ) -> Future[Block]:
        def finished(trial: Trial) -> None:
            on_trial(trial)
            self.progress.advance()

        def run() -> Block:
            if any(target is hung for hung in self._hung):  # each further hang would cost a whole watchdog
                message = "this scenario was not run, as the kernel had already hung in another"
                block = Block(seeds=seeds, failure=Failure(kind="skipped", message=message))
            else:
                block = self.backend.run(plan, contents, target, seeds, finished)
            if block.failure and block.failure.kind == "hang":
                self._hung.append(target)
            on_block(block)
            self.progress.expect(len(block.trials) - len(seeds))
            return block

        self.progress.expect(len(seeds))
        return self._pool.submit(run)


@contextlib.contextmanager
def open_bench(
    setup: backends.Setup, *, jobs: int | None, workers: Sequence[str] = (), progress: Progress
) -> Iterator[Bench]:
    """However the block is left, every guest has ended by then."""
    if not setup.watchdog_s > 0:
        raise InputError(f"--watchdog must be above 0 seconds, not {setup.watchdog_s:g}")
    stop = threading.Event()
    with contextlib.ExitStack() as stack:
        backend: backends.Backend
        if workers:
            from lab.fleet import open_fleet

            backend = fleet = stack.enter_context(open_fleet(workers, setup, stop, jobs, progress.say))
            slots = fleet.slots
        else:
            backend, slots = backends.create(setup, stop), guests(jobs)
        pool = ThreadPoolExecutor(slots, thread_name_prefix="guest")
        stack.callback(pool.shutdown, cancel_futures=True)
        stack.callback(stop.set)
        yield Bench(backend, pool, progress)
