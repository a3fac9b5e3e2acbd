"""All that differs between the architectures that the lab gates. No other code names one.

hatch_build.py reads this file before anything is installed, so it imports only the standard library.
"""

import platform
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Workaround:
    """A kernel parameter that avoids what older QEMUs emulate wrongly."""

    parameter: str
    before_qemu: tuple[int, int]


@dataclass(frozen=True, kw_only=True)
class Board:
    """The machine that QEMU emulates, and how a guest talks to the lab from it."""

    kind: str  # for -machine
    oldest_qemu: tuple[int, int]
    cpu: str
    console: str
    serial_device: str  # for further ports
    serial_ports: tuple[str, str]  # their names in the guest: the agent's, and a terminal's
    cmdline: str
    workarounds: tuple[Workaround, ...]
    in_virtual_time: tuple[str, ...]  # further arguments
    cmdline_in_virtual_time: str
    for_trials: tuple[str, ...]  # further arguments still
    ram: tuple[tuple[int, int], ...]  # of a trial's machine: each part's offset in the RAM, and its address
    reset_writes_ram: bool  # so loading a snapshot's devices damages its RAM
    registers: str  # a pattern for the lines of a crash that only list them
    # For the boot of a disk image.
    has_ide: bool
    cmdline_for_images: str
    can_enter_by_firmware: bool


@dataclass(frozen=True, kw_only=True)
class Kbuild:
    """How its kernel is built, and what that gives."""

    arch: str
    folder: str  # under arch/
    image: Literal["bzImage", "Image"]
    option: str  # that is set in every config of its
    compiler: str  # the package for building on another architecture
    required: tuple[str, ...]  # beside those of required.config
    preferred: tuple[str, ...]
    thunks: str  # a pattern for the functions that a call only passes through

    @property
    def image_in_tree(self) -> str:
        return f"arch/{self.folder}/boot/{self.image}"


@dataclass(frozen=True, kw_only=True)
class Architecture:
    name: str
    uname: str  # as for rpm, compilers and QEMU too
    debian: str
    aws: str
    grub: str
    efi_loader: str
    elf_machine: int
    sched_setattr: int  # the system call's number, on a host
    board: Board
    kbuild: Kbuild

    def __str__(self) -> str:
        return self.name

    @property
    def qemu(self) -> str:
        return f"qemu-system-{self.uname}"

    @property
    def triplet(self) -> str:
        return f"{self.uname}-linux-gnu"


_X86_64 = Architecture(
    name="x86-64",
    uname="x86_64",
    debian="amd64",
    aws="x86_64",
    grub="x86_64",
    efi_loader="BOOTX64.EFI",
    elf_machine=62,
    sched_setattr=314,
    board=Board(
        kind="pc",  # `microvm` can leave timers at 4 ms
        oldest_qemu=(6, 1),  # for memory that is not reserved
        # A server's CPU, so that the kernel picks the routines and mitigations that it picks in a cloud.
        # Later ones make it copy with `rep movsb`, of which each byte counts as an instruction: 10G would
        # not fit. RDRAND would make no two runs alike.
        cpu="EPYC-Rome,rdrand=off,rdseed=off,check=off",
        console="ttyS0",
        serial_device="isa-serial",
        serial_ports=("/dev/ttyS1", "/dev/ttyS2"),
        # Checks of the timers fail for no reason while the host is busy, and a slower clock would be chosen.
        cmdline="tsc=reliable no_timer_check",
        # CMPXCHG16B can leave an operand in EFLAGS, and an interrupt just then is a double fault. The slab
        # allocator is told to do without it. Programs still see it, as x86-64-v2 demands.
        workarounds=(Workaround(parameter="clearcpuid=141", before_qemu=(8, 0)),),
        # An aid for Windows XP, with which a second `loadvm` deadlocks.
        in_virtual_time=("-global", "apic.vapic=off"),
        # The TSC counts instructions, so calibrating it and the local timer would only cost seconds.
        # Return thunks, which only some of AMD's CPUs need, make each return three of QEMU's dearest jumps.
        cmdline_in_virtual_time="tsc_early_khz=1000000 nolapic_timer retbleed=off spec_rstack_overflow=off",
        for_trials=("-machine", f"max-ram-below-4g={2**30}"),  # a boot prepares the memory above faster
        ram=((0, 0), (2**30, 2**32)),
        reset_writes_ram=False,
        registers=r"\b(R[A-Z0-9]{2}|CR\d|FS|CS): +[0-9a-f]{4,16}\b(?!:[a-z_])",
        has_ide=True,
        cmdline_for_images="",
        can_enter_by_firmware=True,
    ),
    kbuild=Kbuild(
        arch="x86_64",
        folder="x86",
        image="bzImage",
        option="CONFIG_X86_64",
        compiler="gcc-x86-64-linux-gnu",
        required=("ACPI", "HPET_TIMER"),
        preferred=(
            *("X86_IOPL_IOPERM", "UNWINDER_GUESS", "KERNEL_GZIP", "CRYPTO_AES_NI_INTEL"),
            *("HYPERVISOR_GUEST", "PARAVIRT", "KVM_GUEST", "PVH", "X86_PM_TIMER"),
        ),
        thunks=r"__x86_.*thunk|__SCT__|__fentry__|srso_|.*_return_thunk",
    ),
)

_ARM64 = Architecture(
    name="arm64",
    uname="aarch64",
    debian="arm64",
    aws="arm64",
    grub="arm64",
    efi_loader="BOOTAA64.EFI",
    elf_machine=183,
    sched_setattr=274,
    board=Board(
        kind="virt,gic-version=3,its=off",
        oldest_qemu=(7, 2),  # for this CPU, and a device tree without random numbers
        # As in Graviton2 and Ampere Altra. Later ones sign pointers, which QEMU does slowly. The timer
        # counts nanoseconds, and so instructions.
        cpu="neoverse-n1,cntfrq=1000000000",
        console="ttyAMA0",
        serial_device="pci-serial",
        serial_ports=("/dev/ttyS0", "/dev/ttyS1"),
        cmdline="",
        workarounds=(),
        in_virtual_time=("-machine", "dtb-randomness=off"),
        cmdline_in_virtual_time="",
        for_trials=(),
        ram=((0, 2**30),),
        reset_writes_ram=True,  # a device tree
        registers=r"\b(x\d+ ?|sp |pstate): [0-9a-f]{8,16}\b",
        has_ide=False,
        cmdline_for_images="ds=nocloud;i=tcplab",  # without UEFI, cloud-init finds no SMBIOS
        can_enter_by_firmware=False,
    ),
    kbuild=Kbuild(
        arch="arm64",
        folder="arm64",
        image="Image",
        option="CONFIG_ARM64",
        compiler="gcc-aarch64-linux-gnu",
        required=("SERIAL_AMBA_PL011", "SERIAL_AMBA_PL011_CONSOLE", "PCI_HOST_GENERIC", "SERIAL_8250_PCI"),
        preferred=("ARM64_CRYPTO", "CRYPTO_AES_ARM64_CE_BLK", "CRYPTO_GHASH_ARM64_CE"),
        thunks=r"__bp_harden_el1_vectors",
    ),
)

ARCHITECTURES = (_X86_64, _ARM64)
OF_FORMAT_1 = _X86_64  # a stored run that names no architecture
NAMES = " and ".join(each.name for each in ARCHITECTURES)


def named(word: str) -> Architecture | None:
    """The architecture that a person, `uname`, apt or AWS calls so."""
    plain = word.strip().lower()
    return next((a for a in ARCHITECTURES if plain in (a.name, a.uname, a.debian, a.aws)), None)


def of_elf(head: bytes) -> Architecture | None:
    """That of the ELF file which starts so."""
    machine = int.from_bytes(head[18:20], "little") if head.startswith(b"\x7fELF\x02\x01") else None
    return next((each for each in ARCHITECTURES if each.elf_machine == machine), None)


# This machine's. On any other than these, `tcplab doctor` says that the lab does not run.
HOST = named(platform.machine()) or _X86_64
