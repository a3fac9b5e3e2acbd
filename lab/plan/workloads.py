"""The traffic of a trial. `at` is a time on the trial's timeline; `name` lets a metric pick a workload."""

from typing import Annotated, Any, ClassVar, Literal, get_args

from lab import units
from lab.errors import InputError
from lab.plan import script
from lab.plan.network import Network
from lab.plan.part import Part
from lab.plan.script import MOST_BYTES, MOST_STEPS, AnyStep, Read, Step, Write
from lab.plan.usual import BY_HAND, Congestion, Host, Name, Usual
from lab.units import Duration, Rate, Size

MOST_CONNECTIONS = 4096  # side by side, with a thread for each end
MOST_WITH_EPOLL = 20_000
MOST_ROUNDS = 10**6

Method = Literal["send", "sendfile", "splice", "zerocopy"]
Dscp = Annotated[int, Usual(among=(4, 8, 10, 34, 46))]
LARGEST_DATAGRAM = 65_000
_OF_ANY_SOCKET = ("sndbuf", "rcvbuf", "read_pause", "timeout", "dscp", "epoll")


class Socket(Part, frozen=True, kw_only=True):
    """One end of a connection: its socket options, and how it writes and reads."""

    sndbuf: Annotated[Size | None, Usual("4KiB", "1MiB", weight=2, where="writes")] = None
    rcvbuf: Annotated[Size | None, Usual("4KiB", "1MiB", weight=2, where="reads")] = None
    rcvlowat: Annotated[Size | None, Usual(100, "256KiB", where="reads")] = None
    notsent_lowat: Annotated[Size | None, Usual(1, "256KiB", where="writes")] = None
    max_segment: Annotated[Size | None, Usual(200, 9000, weight=0.5)] = None
    window_clamp: Annotated[Size | None, Usual("4KiB", "1MiB", weight=0.5, where="reads")] = None
    max_pacing_rate: Annotated[Rate | None, Usual("5Mbit", "5Gbit", where="writes")] = None
    nodelay: Annotated[bool, Usual(weight=4, where="writes")] = False
    congestion: Congestion | None = None
    method: Annotated[Method, Usual(weight=2, where="writes")] = "send"
    write_size: Annotated[Size, Usual(64, "256KiB", weight=3, where="writes")] = "128KiB"
    read_size: Annotated[Size, Usual(64, "256KiB", where="reads")] = "1MiB"
    read_pause: Annotated[Duration, Usual("20us", "50ms", where="reads")] = "0s"
    cork: Annotated[bool, Usual(where="writes")] = False  # during each Write
    keepalive: Annotated[Duration | None, Usual(among=("1s", "2s"), weight=0.3)] = (
        None  # idle time before a probe, and between the three probes
    )
    user_timeout: Annotated[Duration | None, Usual("2s", "20s", weight=0.3)] = None
    timeout: Annotated[Duration | None, Usual("300ms", "5s", weight=0.5)] = None  # of each read and write
    dscp: Dscp = 0
    epoll: bool = False  # one thread for all of this side's connections
    fionread: bool = False  # asks how much is queued before each read, and reads that much
    sockmap: bool = False  # the socket is in a BPF sockmap that has no program

    def __post_init__(self) -> None:
        self.require(self.method in get_args(Method), "method is send, sendfile, splice or zerocopy")
        if self.keepalive is not None:
            self.require_within("keepalive", units.seconds(self.keepalive), 1, 7200, " s")
            self.require(units.seconds(self.keepalive).is_integer(), "keepalive is in whole seconds")
        for field in ("user_timeout", "timeout"):
            if (limit := getattr(self, field)) is not None:
                self.require_within(field, units.seconds(limit), 1e-3, 7200, " s")
        self.require(
            not (self.timeout and (self.epoll or self.rcvlowat)), "timeout excludes epoll and rcvlowat"
        )
        self.require_within("dscp", self.dscp, 0, 63)
        for field in ("write_size", "read_size"):
            self.require_within(field, units.size_bytes(getattr(self, field)), 1, 2**20, " bytes")
        for field in ("sndbuf", "rcvbuf", "rcvlowat", "notsent_lowat", "max_segment", "window_clamp"):
            if (size := getattr(self, field)) is not None:
                self.require_within(field, units.size_bytes(size), 1, 2**30, " bytes")
        if self.max_pacing_rate is not None:
            rate_bps = units.bits_per_second(self.max_pacing_rate)
            self.require_within("max_pacing_rate", rate_bps, 8, 3.2e10, " bit/s")
        units.seconds(self.read_pause)


class Workload(Part, frozen=True, kw_only=True):
    name: Name | None = None
    at: Annotated[Duration, Usual("1ms", "200ms", weight=0.1)] = "0s"

    def hosts(self, network: Network) -> tuple[str, ...]:
        raise NotImplementedError

    def _require_sizes(self, *fields: str) -> None:
        for field in fields:
            self.require_within(field, units.size_bytes(getattr(self, field)), 1, MOST_BYTES, " bytes")


class Connections(Workload, frozen=True, kw_only=True):
    """The base of the agent's own flows: `flows` side by side, each on `repeat` connections in turn.

    Each flow starts at a seeded moment within `jitter`.
    With `via`, a host and port, they go to a proxy there, which must lead to `port` on the server.
    Several `listeners` share the port with SO_REUSEPORT.
    """

    flows: Annotated[int, Usual(2, 40, weight=2)] = 1
    repeat: Annotated[int, Usual(2, 20)] = 1
    backlog: Annotated[int, Usual(0, 8, weight=0.5)] = MOST_CONNECTIONS
    port: Annotated[int | None, BY_HAND] = None
    via: Annotated[tuple[str, int] | None, BY_HAND] = None
    jitter: Annotated[Duration, Usual("100us", "20ms", weight=0.3)] = "0s"
    listeners: Annotated[int, Usual(2, 4, weight=0.5)] = 1
    fastopen: bool = False
    tls: bool = False  # the kernel's, with a fixed key
    mptcp: bool = False
    defer_accept: Annotated[bool, Usual(weight=0.5)] = False
    udp: bool = False  # one session, in which each write is a datagram, and none is sent again

    @property
    def ends(self) -> tuple[Socket, Socket]:
        raise NotImplementedError

    def as_conversation(self) -> "Conversation":
        raise NotImplementedError

    def _shared(self) -> dict[str, Any]:
        return {field: getattr(self, field) for field in Connections.__struct_fields__}

    def __post_init__(self) -> None:
        units.seconds(self.jitter)
        for end in self.ends:
            self.require(isinstance(end, Socket), f"an end is a Socket(...), not {end!r}")
            zerocopy = end.method == "zerocopy"
            self.require(not (zerocopy and (self.tls or self.mptcp)), "tls and mptcp have no zerocopy")
            self.require(not (self.tls and end.rcvlowat), "tls has no rcvlowat")
            self.require(not (self.tls and end.fionread), "tls has no fionread")
            layered = self.tls or self.mptcp or self.fastopen
            self.require(not (layered and end.sockmap), "sockmap excludes tls, mptcp and fastopen")
        self.require(not self.tls or not (self.mptcp or self.fastopen), "tls excludes mptcp and fastopen")
        if self.udp:
            self._require_udp()
        epoll = all(end.epoll for end in self.ends)
        hint = "" if epoll else f", or {MOST_WITH_EPOLL:,} with epoll at both ends"
        self.require_within("flows", self.flows, 1, MOST_WITH_EPOLL if epoll else MOST_CONNECTIONS, hint)
        self.require_within("listeners", self.listeners, 1, 64)
        self.require_within("repeat", self.repeat, 1, 10**5 // self.flows)
        self.require_within("backlog", self.backlog, 0, 2**20)
        ports = (self.port, self.via and self.via[1])
        self.require(all(port is None or 0 < port < 65536 for port in ports), "a port is 1 to 65535")
        self.require(self.via is None or self.port, "via needs the port that the proxy leads to")

    def _require_udp(self) -> None:
        usual = Socket()
        of_tcp = [name for name in ("fastopen", "tls", "mptcp", "defer_accept") if getattr(self, name)]
        of_tcp += [name for name in ("flows", "repeat", "listeners") if getattr(self, name) > 1]
        for end in self.ends:
            changed = (name for name in end.__struct_fields__ if getattr(end, name) != getattr(usual, name))
            of_tcp += [name for name in changed if name not in _OF_ANY_SOCKET]
        self.require(not of_tcp, f"udp has no {' or '.join(of_tcp)}")

    def hosts(self, network: Network) -> tuple[str, ...]:
        return self.via[:1] if self.via else ()


class Transfer(Workload, frozen=True, kw_only=True):
    sender: str
    receiver: str
    size: Size

    def __post_init__(self) -> None:
        self._require_sizes("size")

    def hosts(self, network: Network) -> tuple[str, ...]:
        return self.sender, self.receiver


class Iperf3(Transfer, frozen=True, kw_only=True):
    """The real iperf3. `size` is the total of all streams; with `reverse` the receiver connects (-R)."""

    weight: ClassVar[float] = 0  # a program's start costs more than a small plan

    parallel: int = 1
    reverse: bool = False
    udp: Rate | None = None  # send datagrams at this rate on each stream
    window: Size | None = None
    congestion: str | None = None
    arguments: tuple[str, ...] = ()  # further flags for the client

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_within("parallel", self.parallel, 1, 128)
        self.require(self.udp is None or units.bits_per_second(self.udp) > 0, "udp must be a rate above 0")
        self.require(self.window is None or units.size_bytes(self.window) > 0, "window must be above 0")


class Conversation(Connections, frozen=True, kw_only=True):
    """On each connection the client follows the script `asks` and the server `answers`, `rounds` times.

    By default the server mirrors the client. Closing steps come only in the last round.
    """

    weight: ClassVar[float] = 3

    client: Host
    server: Host
    asks: tuple[AnyStep, ...]
    answers: Annotated[tuple[AnyStep, ...] | None, BY_HAND] = None
    rounds: Annotated[int, Usual(2, 30, weight=4)] = 1
    think: Annotated[Duration, Usual("100us", "6s", weight=2)] = "0s"  # between rounds, and between repeats
    asking: Socket = Socket()
    answering: Socket = Socket()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_within("rounds", self.rounds, 1, MOST_ROUNDS // (self.flows * self.repeat))
        units.seconds(self.think)
        for field in ("asks", "answers")[: 1 if self.answers is None else 2]:
            steps = getattr(self, field)
            valid = isinstance(steps, list | tuple) and all(isinstance(step, Step) for step in steps)
            self.require(valid, f"{field} is a list of steps such as Write(100), not {steps!r}")
            self.require(len(steps) <= MOST_STEPS, f"{field} has over {MOST_STEPS:,} steps. Use rounds.")
        try:
            script.check(*self.scripts, self.rounds)
            if self.udp:
                script.check_datagrams(*self.scripts, LARGEST_DATAGRAM)
        except InputError as error:
            raise InputError(f"Conversation: {error}") from None
        speaks_first = self.asks[0].writes
        for field in ("fastopen", "defer_accept", "udp"):
            self.require(
                not getattr(self, field) or speaks_first, f"with {field}, the client starts with a write"
            )
        both_ways = (any(step.writes and step.reads for step in steps) for steps in self.scripts)
        for end, duplex in zip(self.ends, both_ways, strict=True):
            self.require(not (end.timeout and duplex), "Duplex does not block, and so has no timeout")

    @property
    def scripts(self) -> tuple[tuple[AnyStep, ...], tuple[AnyStep, ...]]:
        """The client's and the server's."""
        return tuple(self.asks), tuple(script.mirrored(self.asks) if self.answers is None else self.answers)

    @property
    def ends(self) -> tuple[Socket, Socket]:
        return self.asking, self.answering

    def as_conversation(self) -> "Conversation":
        return self

    def hosts(self, network: Network) -> tuple[str, ...]:
        return self.client, self.server, *super().hosts(network)


class Bulk(Connections, frozen=True, kw_only=True):
    """A transfer of `size` on each connection. With `reverse` the receiver connects, as in a download."""

    weight: ClassVar[float] = 5

    sender: Host
    receiver: Host
    size: Annotated[Size, Usual("50KB", "8MB")]
    reverse: bool = False
    sending: Socket = Socket()
    receiving: Socket = Socket()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_sizes("size")
        self.require(not self.udp, "it has no udp. Use Datagrams")

    @property
    def ends(self) -> tuple[Socket, Socket]:
        return (self.receiving, self.sending) if self.reverse else (self.sending, self.receiving)

    def as_conversation(self) -> Conversation:
        """One round, whose other half is a single byte."""
        return Conversation(
            client=self.receiver if self.reverse else self.sender,
            server=self.sender if self.reverse else self.receiver,
            asks=(Write(1), Read(self.size)) if self.reverse else (Write(self.size), Read(1)),
            asking=self.ends[0],
            answering=self.ends[1],
            **self._shared(),
        )

    def hosts(self, network: Network) -> tuple[str, ...]:
        return self.sender, self.receiver, *super().hosts(network)


class Requests(Connections, frozen=True, kw_only=True):
    """Each connection carries `count` rounds of a request and a response."""

    weight: ClassVar[float] = 2.5

    client: Host
    server: Host
    request: Annotated[Size, Usual(1, "200KB", always=True)] = 1
    response: Annotated[Size, Usual(1, "500KB", always=True)] = 1
    count: Annotated[int, Usual(1, 60, always=True)] = 1
    think: Annotated[Duration, Usual("100us", "6s", weight=2)] = "0s"  # between rounds, and between repeats
    asking: Socket = Socket()
    answering: Socket = Socket()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_sizes("request", "response")
        self.require_within("count", self.count, 1, MOST_ROUNDS // (self.flows * self.repeat))
        units.seconds(self.think)
        for field in ("request", "response") if self.udp else ():
            self.require_within(field, units.size_bytes(getattr(self, field)), 1, LARGEST_DATAGRAM, " bytes")

    @property
    def ends(self) -> tuple[Socket, Socket]:
        return self.asking, self.answering

    def as_conversation(self) -> Conversation:
        return Conversation(
            client=self.client,
            server=self.server,
            asks=(Write(self.request), Read(self.response)),
            rounds=self.count,
            think=self.think,
            asking=self.asking,
            answering=self.answering,
            **self._shared(),
        )

    def hosts(self, network: Network) -> tuple[str, ...]:
        return self.client, self.server, *super().hosts(network)


class Datagrams(Workload, frozen=True, kw_only=True):
    """UDP: `count` datagrams of `size`, in bursts of `burst` that are spaced to average `rate`.

    With `gso` each write has that many, and with `gro` a read may have several, as QUIC servers do it.
    Without `connected` the sender names the receiver in each write, and is not told of ICMP's errors.
    """

    weight: ClassVar[float] = 1.6

    sender: Host
    receiver: Host
    count: Annotated[int, Usual(20, 600)]
    rate: Rate
    size: Annotated[Size, Usual(8, "64KB", weight=3)] = 1200
    burst: Annotated[int, Usual(2, 256, weight=3)] = 1
    gso: Annotated[int, Usual(2, 64, weight=2)] = 1
    gro: bool = False
    connected: bool = True
    dscp: Dscp = 0
    sndbuf: Annotated[Size | None, Usual("4KiB", "1MiB")] = None
    rcvbuf: Annotated[Size | None, Usual("4KiB", "1MiB")] = None
    read_pause: Annotated[Duration, Usual("20us", "5ms")] = "0s"

    def __post_init__(self) -> None:
        self.require_within("count", self.count, 1, MOST_ROUNDS)
        self.require_within("rate", units.bits_per_second(self.rate), 100, 4e11, " bit/s")
        self.require_within("size", units.size_bytes(self.size), 8, LARGEST_DATAGRAM, " bytes")
        self.require_within("dscp", self.dscp, 0, 63)
        self.require_within("gso", self.gso, 1, min(64, LARGEST_DATAGRAM // units.size_bytes(self.size)))
        self.require_within("burst", self.burst, 1, MOST_ROUNDS)
        self.require(self.burst == 1 or self.burst % self.gso == 0, "burst must be a multiple of gso")
        for field in ("sndbuf", "rcvbuf"):
            if (size := getattr(self, field)) is not None:
                self.require_within(field, units.size_bytes(size), 1, 2**30, " bytes")
        units.seconds(self.read_pause)

    def hosts(self, network: Network) -> tuple[str, ...]:
        return self.sender, self.receiver


class MeshConnect(Workload, frozen=True, kw_only=True):
    """Every host connects to every other, then all send `size` on each connection at once.

    A host starts connecting at a seeded moment within `jitter`; sending starts `settle` after that window.
    """

    weight: ClassVar[float] = 0.2

    size: Annotated[Size, Usual(1, "200KB")]
    backlog: Annotated[int, Usual(0, 8)] = 5
    jitter: Annotated[Duration, Usual("100us", "20ms")] = "1ms"
    settle: Annotated[Duration, Usual("1ms", "200ms")] = "50ms"
    sending: Socket = Socket()
    receiving: Socket = Socket()

    def __post_init__(self) -> None:
        self._require_sizes("size")
        self.require_within("backlog", self.backlog, 0, 2**20)
        self.require(self.sends_at_s > 0, "jitter and settle cannot both be 0")

    @property
    def sends_at_s(self) -> float:
        return sum(map(units.seconds, (self.at, self.jitter, self.settle)))

    def hosts(self, network: Network) -> tuple[str, ...]:
        self.require(2 <= len(network.hosts) <= 64, "it needs a topology of 2 to 64 hosts")
        return network.hosts


class Program(Workload, frozen=True, kw_only=True):
    """A program of this machine, packed with its libraries. It reaches hosts by their names.

    A `service` starts before the timeline and need not end; the timeline waits until it listens
    on `port`. `include` packs further programs and files; `files` writes text at paths in the guest.
    With `from_image`, the program and what it includes are each target's own, from its disk image.
    """

    host: str
    command: tuple[str, ...]
    service: bool = False
    port: int | None = None
    include: tuple[str, ...] = ()
    files: dict[str, str] = {}  # noqa: RUF012 - msgspec copies it
    environment: dict[str, str] = {}  # noqa: RUF012
    from_image: bool = False

    def __post_init__(self) -> None:
        self.require(self.command and not isinstance(self.command, str), "command is a list of arguments")
        self.require(self.port is None or self.service, "port is for a service")
        self.require(not self.service or not units.seconds(self.at), "a service starts before the timeline")
        self.require(all(path.startswith("/") for path in self.files), "paths in files must be absolute")

    def hosts(self, network: Network) -> tuple[str, ...]:
        return (self.host,)


class Reply(Part, frozen=True):
    """One segment of a scripted peer: sent `delay` after the sender has sent `after` bytes."""

    segment: bytes
    after: int = 0
    delay: Duration = "0s"

    @classmethod
    def of(cls, tcp: Any, *, after: int = 0, delay: Duration = "0s") -> "Reply":
        """From a scapy `TCP` layer. Its ack and SACK edges count from the sender's SYN, which is 0."""
        layer = tcp.copy()
        layer.chksum = 0  # the agent fills in ports, sequence numbers and the checksum
        return cls(bytes(layer), after, delay)

    def __post_init__(self) -> None:
        self.require(20 <= len(self.segment) <= 1480, "a segment is 20 to 1,480 bytes, without an IP header")
        units.seconds(self.delay)


class ScriptedPeer(Transfer, frozen=True, kw_only=True):
    """The sender's real TCP uploads `size` to a receiver that answers only with `script`."""

    script: tuple[Reply, ...]
    sending: Socket = Socket()

    def hosts(self, network: Network) -> tuple[str, ...]:
        self.require(not network.ipv6, "it speaks IPv4 only")
        return super().hosts(network)


AnyWorkload = Iperf3 | Conversation | Bulk | Requests | Datagrams | MeshConnect | Program | ScriptedPeer
