"""Starts QEMU, for every use that the lab has for it, and says why a guest ended."""

import contextlib
import functools
import logging
import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from lab import process
from lab.architectures import ARCHITECTURES, HOST, Architecture
from lab.errors import LabError
from lab.evidence.block import Failure
from lab.guest import channel
from lab.targets import Target, kernel_file

log = logging.getLogger(__name__)

_COUNTERS = [Path(__file__).parent / "counter" / name for name in ("counter.so", "counter-api7.so")]

# The kernel caps TCP's default buffers at 1/128 of its memory, and 7.x wants 32 MiB. The host pays only
# for the pages that the guest touches.
MEMORY_BYTES = 4608 * 2**20

_CONSOLE_LINES = 40
# Registers and guessed stack frames would crowd a crash's cause and its call trace out of the last lines.
_CLUTTER = re.compile(
    "|".join([*(each.board.registers for each in ARCHITECTURES), r"\bCode: ", r"^(\[[ \d.]+\])? +\? "])
)

KVM, EMULATION = "kvm", "tcg,thread=multi"


@dataclass(frozen=True)
class Hardware:
    """A machine's processors and clock: QEMU's arguments for them, and the kernel's."""

    architecture: Architecture
    arguments: tuple[str, ...]
    cmdline: str = ""


def _workarounds(architecture: Architecture) -> list[str]:
    known = architecture.board.workarounds
    return [each.parameter for each in known if _release(qemu_version(architecture)) < each.before_qemu]


def in_virtual_time(architecture: Architecture) -> Hardware:
    board = architecture.board
    arguments = (
        *("-accel", "tcg,tb-size=128", "-smp", "1", "-cpu", board.cpu),
        # One instruction a nanosecond, and idle time skipped. Recording, though to nowhere, ties
        # QEMU's own timers to the instruction count: without it two runs differ.
        *("-icount", "shift=0,sleep=off,rr=record,rrfile=/dev/null"),
        *board.in_virtual_time,
        *("-rtc", "base=2024-01-01T00:00:00,clock=vm"),
    )
    parameters = (
        "nokaslr",
        board.cmdline_in_virtual_time,
        *_workarounds(architecture),
        "tcpmhash_entries=1024",  # each namespace that ends has this whole table searched
        "damon_stat.enabled=0",  # it samples memory for statistics, and so keeps waking an idle guest
    )
    return Hardware(architecture, arguments, " ".join(filter(None, parameters)))


def for_trials(architecture: Architecture) -> Hardware:
    """The machine of the virtual backend. It has no device that needs a bounce buffer."""
    usual = in_virtual_time(architecture)
    arguments = (*usual.arguments, *architecture.board.for_trials)
    return Hardware(architecture, arguments, f"{usual.cmdline} swiotlb=noforce")


def in_real_time(architecture: Architecture, accelerator: str, cpus: int) -> Hardware:
    cpu = "host" if accelerator == KVM else architecture.board.cpu
    cmdline = "" if accelerator == KVM else " ".join(_workarounds(architecture))
    return Hardware(architecture, ("-accel", accelerator, "-smp", str(cpus), "-cpu", cpu), cmdline)


def bare_machine(hardware: Hardware, memory: str = "memory-backend-ram") -> tuple[str, ...]:
    """QEMU's command line for a machine with nothing to boot. `memory` starts the -object for the RAM."""
    architecture = hardware.architecture
    return (
        *(architecture.qemu, "-machine", f"{architecture.board.kind},memory-backend=ram"),
        *("-object", f"{memory},id=ram,size={MEMORY_BYTES},reserve=off", "-m", f"{MEMORY_BYTES >> 20}M"),
        *hardware.arguments,
        *("-nodefaults", "-no-user-config", "-nic", "none", "-display", "none", "-no-reboot"),
    )


def kernel_parameters(hardware: Hardware) -> str:
    """Those that any kernel needs on this machine."""
    board = hardware.architecture.board
    words = (f"console={board.console}", board.cmdline, "cryptomgr.notests", hardware.cmdline)
    return " ".join(filter(None, words))


def command_line(target: Target, hardware: Hardware, memory: str = "memory-backend-ram") -> tuple[str, ...]:
    """QEMU's command line to boot a target, without files and devices."""
    cmdline = " ".join((kernel_parameters(hardware), "quiet panic=-1 reboot=t", *target.cmdline))
    return (*bare_machine(hardware, memory), "-append", cmdline)


def serial_port(architecture: Architecture, name: str, backend: str) -> tuple[str, ...]:
    """The arguments for the next of the board's `serial_ports`. `backend` starts its -chardev."""
    return "-chardev", f"{backend},id={name}", "-device", f"{architecture.board.serial_device},chardev={name}"


def physical_address(architecture: Architecture, offset: int) -> int:
    """The address of an offset in the RAM of a machine `for_trials`."""
    start, address = max(part for part in architecture.board.ram if part[0] <= offset)
    return address + offset - start


class GuestLost(Exception):
    """A guest, or an agent on another machine, cannot finish its job."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class Machine:
    """A running QEMU. Its first serial port is the kernel's console."""

    def __init__(
        self, qemu: subprocess.Popen[bytes], console: channel.MemoryFile, messages: channel.MemoryFile
    ) -> None:
        self.qemu, self.messages = qemu, messages  # the messages are QEMU's own
        self._console, self._printed = console, ""

    @classmethod
    @contextlib.contextmanager
    def launch(
        cls, target: Target, initramfs: bytes, arguments: Sequence[str], fds: Sequence[int]
    ) -> Iterator["Machine"]:
        """Boots a target for a `with` block. `arguments` is a `command_line`, and devices that use `fds`."""
        with channel.memory_file(initramfs) as root:
            files = ("-kernel", str(kernel_file.for_qemu(target.kernel)), "-initrd", root.path)
            with cls.start([arguments[0], *files, *arguments[1:]], [root.fd, *fds]) as running:
                yield running

    @classmethod
    @contextlib.contextmanager
    def start(cls, arguments: Sequence[str], fds: Sequence[int]) -> Iterator["Machine"]:
        """Starts QEMU for a `with` block, with no kernel but what `arguments` name."""
        with channel.memory_file() as console, channel.memory_file() as messages:
            argv = [arguments[0], "-serial", f"file:{console.path}", *arguments[1:]]
            with process.spawn(
                argv, stdout=messages.fd, stderr=messages.fd, pass_fds=[console.fd, *fds]
            ) as qemu:
                yield cls(qemu, console, messages)

    def clear_console(self) -> None:
        self._console.take()
        self._printed = ""

    def console(self) -> str:
        """The end of what the kernel has printed."""
        self._printed = (self._printed + self._console.take().decode(errors="replace"))[-(2**16) :]
        return self._printed

    def panic(self) -> str | None:
        found = re.search(r"Kernel panic - not syncing: ([^\r\n]*)", self.console())
        return f"the kernel panicked: {found[1]}" if found else None

    def last_words(self) -> tuple[str, ...]:
        lines = [line for line in self.console().splitlines() if line.strip() and not _CLUTTER.search(line)]
        return tuple(lines[-_CONSOLE_LINES:])

    def lost(self, kind: Literal["panic", "hang", "lab"], message: str) -> GuestLost:
        log.debug("%s. Its console:\n%s", message, self.console())
        return GuestLost(Failure(kind=kind, message=message, console=self.last_words()))

    def ended(self) -> GuestLost:
        """Why QEMU has gone, or has stopped for good."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.qemu.wait(timeout=1)
        said = process.last_lines(self.messages.take().decode(errors="replace"))
        if ended := re.search(r"terminating on (signal \d+)", said):  # it then exits 0, as for a reset
            return self.lost("lab", f"QEMU was ended by {ended[1]}")
        if self.qemu.returncode:
            return self.lost("lab", f"QEMU exited with {self.qemu.returncode}. {said}".strip())
        return self.lost("panic", self.panic() or "the guest reset itself")


def _release(banner: str) -> tuple[int, int]:
    found = re.search(r"version (\d+)\.(\d+)", banner)
    return (int(found[1]), int(found[2])) if found else (0, 0)


@functools.cache
def qemu_version(architecture: Architecture = HOST) -> str:
    """Raises unless QEMU can run such guests. A run records one version, so a machine's QEMUs must agree."""
    banner = process.run([architecture.qemu, "--version"], timeout_s=30).stdout.partition("\n")[0]
    oldest = architecture.board.oldest_qemu
    if _release(banner) < oldest:
        raise LabError("QEMU {}.{} or later is needed, and this is: {}".format(*oldest, banner))
    if architecture != HOST and banner != qemu_version():
        raise LabError(
            f"{architecture.qemu} is {banner}, and {HOST.qemu} is {qemu_version()}. "
            "Install both from one release."
        )
    return banner


def _plugin(file: Path, *options: str) -> tuple[str, str]:
    return "-plugin", ",".join((f"file={str(file).replace(',', ',,')}", *options))


@functools.cache
def counter_file() -> Path | None:
    """The build of lab/guest/counter, which counts instructions and rewinds RAM, that this QEMU loads."""
    bare = HOST.qemu, "-machine", "none", "-nodefaults", "-display", "none"
    tries = ((file, process.run([*bare, *_plugin(file)], timeout_s=30, check=False)) for file in _COUNTERS)
    return next((file for file, outcome in tries if outcome.returncode == 0), None)


def counts_instructions() -> bool:
    """Some builds of QEMU take no plugins."""
    return counter_file() is not None


def counter(*options: str) -> tuple[str, ...]:
    """QEMU's arguments for that plugin, if it takes it."""
    return _plugin(file, *options) if (file := counter_file()) else ()
