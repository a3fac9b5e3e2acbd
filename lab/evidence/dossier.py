"""All that a user's files show. It is less orderly than a trial, and holds things that no trial does."""

from msgspec import Struct

from lab.evidence.streams import Stream
from lab.evidence.trial import SocketSample, Trial


class Listener(Struct, kw_only=True):
    local: str
    waiting: int  # in the accept queue
    backlog: int


class Loss(Struct, kw_only=True):
    """Of one iperf3 test: segments resent, or datagrams lost."""

    test: str
    lost: int
    sent: int


class Dossier(Struct, kw_only=True):
    trial: Trial  # the sockets and the counters, as the gate's signatures take them
    readings: dict[str, dict[str, int]] = {}  # each host's counters, those at a usual level included
    listeners: tuple[Listener, ...] = ()
    streams: tuple[Stream, ...] = ()
    iperf3_traces: tuple[list[SocketSample], ...] = ()
    iperf3_losses: tuple[Loss, ...] = ()
