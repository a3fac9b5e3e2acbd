"""The QEMU command line of a guest whose clock counts instructions, and the reasons for it."""

import functools
import re

from lab import process
from lab.errors import LabError
from lab.targets import Target

QEMU = "qemu-system-x86_64"
OLDEST_QEMU = (6, 0)  # for -action

ARGUMENTS = (
    # `microvm` can leave timers at 4 ms.
    *("-machine", "pc", "-accel", "tcg", "-smp", "1"),
    # The kernel derives TCP's buffer limits from memory, and reaches their usual values at 768 MB.
    *("-m", "1024"),
    # One instruction a nanosecond, and idle time skipped. Recording, though to nowhere, ties
    # QEMU's own timers to the instruction count: without it two runs differ.
    *("-icount", "shift=0,sleep=off,rr=record,rrfile=/dev/null"),
    *("-rtc", "base=2024-01-01T00:00:00,clock=vm"),
    *("-nodefaults", "-no-user-config", "-nic", "none", "-display", "none", "-no-reboot"),
    # The agent stops the machine for its snapshot by reporting a panic.
    *("-device", "pvpanic", "-action", "panic=pause"),
)

_CMDLINE = (
    "console=ttyS0 quiet panic=-1 reboot=t nokaslr",
    # The TSC counts instructions, so calibrating it and the local timer would only cost seconds.
    "tsc_early_khz=1000000 tsc=reliable no_timer_check nolapic_timer",
    "cryptomgr.notests",
)


def cmdline(target: Target) -> str:
    return " ".join((*_CMDLINE, *target.cmdline))


@functools.cache
def qemu_version() -> str:
    banner = process.run([QEMU, "--version"], timeout_s=30).stdout.partition("\n")[0]
    found = re.search(r"version (\d+)\.(\d+)", banner)
    if not found or (int(found[1]), int(found[2])) < OLDEST_QEMU:
        raise LabError("QEMU {}.{} or later is needed, and this is: {}".format(*OLDEST_QEMU, banner))
    return banner
