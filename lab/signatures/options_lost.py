"""Some connections lack options that their neighbours have."""

from lab.evidence.packets import Segment, read_segments
from lab.evidence.trial import SocketSample, Trial
from lab.signatures import connections
from lab.signatures.signature import Sighting, Signature

_OPTIONS = {"sack": "SACK", "wscale": "window scaling"}


def _address(endpoint: str) -> str:
    return endpoint.rpartition(":")[0]


def _lost(sockets: list[SocketSample], option: str) -> list[SocketSample]:
    """Both hosts use the option with others, so neither has simply turned it off."""
    having = [sample for sample in sockets if not connections.lacks(sample, option)]
    able = {_address(end) for sample in having for end in (sample.local, sample.peer)}
    return [
        s for s in sockets if connections.lacks(s, option) and {_address(s.local), _address(s.peer)} <= able
    ]


def _describe(segment: Segment) -> str:
    return f"{segment.source} > {segment.destination} [{segment.flags}] options {','.join(segment.options)}"


def _stripped_handshake(trial: Trial) -> list[str]:
    for pcap in trial.captures.values():
        syns: dict[tuple[str, str], Segment] = {}
        for segment in read_segments(pcap):
            if "S" not in segment.flags:
                continue
            syn = syns.get((segment.destination, segment.source))
            if syn and set(_OPTIONS) & (set(syn.options) - set(segment.options)):
                return [_describe(syn), _describe(segment)]
            syns[segment.source, segment.destination] = segment
    return []


def detect(trial: Trial) -> Sighting | None:
    sockets = connections.established(trial)
    lost = {name: found for option, name in _OPTIONS.items() if (found := _lost(sockets, option))}
    cookies = trial.counter("TcpExtSyncookiesRecv")
    bare = [sample for sample in sockets if connections.is_bare(sample)]
    if cookies and 0 < len(bare) < len(sockets) and not lost:  # a client with one connection has no others
        lost = {
            name: bare
            for option, name in _OPTIONS.items()
            if any(option in (s.options or ()) for s in sockets)
        }
    if not lost:
        return None
    hit = {sample.name: sample for found in lost.values() for sample in found}
    count, total = connections.count([*hit.values()]), connections.count(sockets)
    summary = f"{count} of {total} connections lack {' and '.join(lost)}, which their neighbours have"
    evidence = {
        "connections_hit": count,
        "connections": total,
        "syn_cookies": trial.counter("TcpExtSyncookiesSent"),
        "largest_window_hit_bytes": max(sample.peer_window_bytes or 0 for sample in hit.values()),
        "largest_window_of_others_bytes": max(
            (s.peer_window_bytes or 0 for s in sockets if s.name not in hit), default=0
        ),
        "example": next(iter(hit)),
    }
    if handshake := _stripped_handshake(trial):
        evidence["handshake"] = handshake
    return Sighting(summary + (f"; {cookies} came in by SYN cookie" if cookies else ""), evidence)


SIGNATURE = Signature(
    name="options-lost",
    advice="A SYN cookie can carry SACK and window scaling only in a timestamp. Raise the listen backlog "
    "and net.core.somaxconn so that no cookie is needed, or set net.ipv4.tcp_timestamps = 1.",
    detect=detect,
    samples_needed=1,
)
