"""What a backend returns: blocks of trials, and which kernel really ran them."""

from typing import Literal

from msgspec import Struct

from lab.evidence.trial import Trial


class Failure(Struct, kw_only=True):
    """Why a block ended early. A panic, a hang and a missing feature are the target's doing."""

    kind: Literal["panic", "hang", "missing-feature", "skipped", "lab"]
    message: str
    console: tuple[str, ...] = ()  # its last lines


class LinkCheck(Struct, kw_only=True):
    """One direction of a link as measured with raw frames; `fault` says how it differs from the plan."""

    link: tuple[str, str]
    rate_bps: float | None
    delay_s: float | None
    fault: str | None


class Block(Struct, kw_only=True):
    seeds: tuple[int, ...]
    links: tuple[LinkCheck, ...] = ()
    kernel_log: tuple[str, ...] = ()  # before the first trial, where a once-only warning lands
    trials: tuple[Trial, ...] = ()
    failure: Failure | None = None
    cached: bool = False  # an earlier run measured it
    kernels: dict[str, str] = {}  # in real time, each host and the release that it really ran


class Survey(Struct, kw_only=True):
    """The running kernel's own account of itself, with the target's settings applied."""

    release: str = ""
    version: str = ""
    cmdline: str = ""
    sysctls: dict[str, str] = {}  # as an endpoint sees them
    warnings: tuple[str, ...] = ()
    rejected: dict[str, str] = {}  # "key = value", then where it was written and what the kernel said
    boot_log: tuple[str, ...] = ()
    failure: Failure | None = None
