"""The `virtual` backend: the target boots once under QEMU, and each block runs from that snapshot.

The host does not talk to a running guest. An idle guest's clock races ahead, so any wait for the host
would make its timing depend on the host's.
"""

import contextlib
import hashlib
import shutil
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from lab import cache, process
from lab.backends.job import block, link_check, records, survey
from lab.backends.job.ops import op
from lab.backends.job.trials import TrialReader
from lab.backends.virtual import channel, initramfs, machine
from lab.backends.virtual.guest import Guest, GuestLost, NoSharedMemory, Watch, launch
from lab.evidence.block import Block, Failure, LinkCheck, Survey
from lab.evidence.trial import Trial
from lab.plan.plan import Plan
from lab.targets import Target

_DISK, _BOOT_FRAME = "snapshot.qcow2", "boot.frame"  # neither exists for a kernel that needs the serial port


class VirtualBackend:
    name = "virtual"
    clock = "virtual"

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._failed_boots: dict[str, Failure] = {}
        self.versions = {
            "qemu": machine.qemu_version(),
            "agent": hashlib.sha256(initramfs.agent()).hexdigest(),
        }

    def survey(self, target: Target) -> Survey:
        try:
            with self._running(target, block.prologue(target) + survey.job(target)) as (guest, boot):
                return survey.read(records.parse(guest.next_frame()), records.parse(boot), target)
        except GuestLost as lost:
            return Survey(failure=lost.failure)

    def run(
        self,
        plan: Plan,
        contents: Mapping[str, bytes],
        target: Target,
        seeds: tuple[int, ...],
        on_trial: Callable[[Trial], None],
    ) -> Block:
        job = block.BlockJob(plan, target)
        links: tuple[LinkCheck, ...] = ()
        trials: list[Trial] = []
        try:
            with self._running(target, job.compile(contents, seeds)) as (guest, _):
                links = tuple(link_check.read(job.fabric, _next_records(guest, target)))
                for seed in seeds:
                    trials.append(TrialReader(_next_records(guest, target), job.fabric, job.tasks).read(seed))
                    on_trial(trials[-1])
        except GuestLost as lost:
            return Block(seeds=seeds, links=links, trials=tuple(trials), failure=lost.failure)
        return Block(seeds=seeds, links=links, trials=tuple(trials))

    @contextlib.contextmanager
    def _running(self, target: Target, job: bytes) -> Iterator[tuple[Guest, bytes]]:
        """A freshly booted guest at work on the job, and the frame in which it reported its boot."""
        booting = b"".join([*block.load_modules(target, block.BASE_MODULES), op("booted")])
        root = initramfs.build(op("channel", memory=channel.MEMORY_BYTES) + booting + op("await-job"))
        snapshot = self._snapshot(target, root)
        if (snapshot / _DISK).exists():
            # QEMU writes to the image that it restores from, so each guest gets a copy.
            with (
                channel.memory_copy(snapshot / _DISK) as disk,
                launch(target, root, self._watch, disk=disk) as guest,
            ):
                guest.restore(job)
                yield guest, (snapshot / _BOOT_FRAME).read_bytes()
        else:
            with launch(
                target, initramfs.build(op("channel") + booting + job), self._watch, disk=None
            ) as guest:
                guest.boot()
                yield guest, guest.next_frame()

    def _snapshot(self, target: Target, root: bytes) -> Path:
        key = cache.key(
            self.versions["qemu"], *machine.ARGUMENTS, machine.cmdline(target), target.sha256, root
        )

        def boot(folder: Path) -> None:
            if key in self._failed_boots:  # it would only fail again, and a hang takes a while to see
                raise GuestLost(self._failed_boots[key])
            process.run(["qemu-img", "create", "-f", "qcow2", folder / _DISK, "1M"], timeout_s=60)
            try:
                with (
                    channel.memory_copy(folder / _DISK) as disk,
                    launch(target, root, self._watch, disk=disk) as guest,
                ):
                    guest.boot()
                    (folder / _BOOT_FRAME).write_bytes(guest.next_frame())
                    guest.save()
                    shutil.copyfile(disk.path, folder / _DISK)
            except NoSharedMemory:
                (folder / _DISK).unlink()
            except GuestLost as lost:
                self._failed_boots[key] = lost.failure
                raise

        return cache.entry("snapshots", key, boot)


def _next_records(guest: Guest, target: Target) -> list[records.Record]:
    frame = records.parse(guest.next_frame())
    if failure := records.failure(frame, target):
        raise GuestLost(failure)
    return frame


def create(*, stop: threading.Event, watchdog_s: float) -> VirtualBackend:
    return VirtualBackend(Watch(stop=stop, watchdog_s=watchdog_s))
