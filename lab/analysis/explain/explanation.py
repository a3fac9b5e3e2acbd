"""Explanations as they are stored, and printed by `tcplab explain --json`."""

from msgspec import Struct

from lab.analysis.judge.verdicts import FORMAT

Point = tuple[float, int]  # seconds since the connection's first packet, and a byte of the stream


class PacketView(Struct, kw_only=True):
    """One side's connection around the point where the two part."""

    packets: list[str]
    marked: int | None  # of those, the one that the sentence is about
    sockets: list[str]  # the samples just before and after
    sent: list[Point]
    resent: list[Point]
    acknowledged: list[Point]


class Divergence(Struct, kw_only=True):
    summary: str
    seed: int
    connection: str = ""  # as its main sender's host saw it
    parts_at_s: float | None = None  # on the candidate, since the connection's first packet
    lost_at_s: float | None = None  # where the most time was lost at once
    lost_s: float = 0  # in all
    slight: bool = False  # only sizes, windows or order differ
    baseline: PacketView | None = None
    candidate: PacketView | None = None


class Cost(Struct, kw_only=True):
    """The instructions of a function or a subsystem, in one trial."""

    name: str
    baseline: int
    candidate: int
    subsystem: str = ""

    @property
    def rise(self) -> int:
        return self.candidate - self.baseline


class FlameFrame(Struct, kw_only=True, array_like=True):
    """A function under one stack. `left` and `width` are shares of the candidate's instructions."""

    name: str
    depth: int
    left: float
    width: float
    baseline: int  # with all that it calls
    candidate: int

    @property
    def rise(self) -> int:
        return self.candidate - self.baseline


class GuiltySetting(Struct, kw_only=True):
    key: str
    origin: str
    baseline: str | None  # None where the target has no such setting
    candidate: str | None
    cause: int = 1  # those with one number harm only together

    def __str__(self) -> str:
        what = f"{self.key} = {self.candidate}" if self.candidate is not None else f"the lack of {self.key}"
        was = f", in place of {self.baseline}" if None not in (self.baseline, self.candidate) else ""
        return f"{what} ({self.origin}{was})"


class Explanation(Struct, kw_only=True):
    id: str
    summary: str
    divergence: Divergence | None = None  # None where the packets are the same
    functions: list[Cost] = []  # the largest rise first
    subsystems: list[Cost] = []
    only_baseline: list[str] = []  # networking functions that both kernels have, and one ran
    only_candidate: list[str] = []
    settings: list[GuiltySetting] = []
    bisect: str = ""  # the command, if no setting is to blame
    same_cause: list[str] = []  # other scenarios
    notes: list[str] = []
    flames: list[FlameFrame] = []


class Explanations(Struct, kw_only=True):
    format: int = FORMAT
    run: str
    scenarios: list[Explanation]
