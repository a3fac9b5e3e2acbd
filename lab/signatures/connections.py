"""Which TCP options each connection negotiated, for the signatures that look at options."""

from lab.evidence.trial import SocketSample, Trial


def established(trial: Trial) -> list[SocketSample]:
    """The last sample of each socket whose handshake finished and whose options are known."""
    last = (trace[-1] for trace in trial.traces())
    return [sample for sample in last if sample.options is not None and not sample.state.startswith("SYN")]


def lacks(sample: SocketSample, *options: str) -> bool:
    return not set(options) & set(sample.options or ())


def is_bare(sample: SocketSample) -> bool:
    """What a SYN cookie leaves of a connection without timestamps."""
    return lacks(sample, "sack", "wscale", "ts")


def count(samples: list[SocketSample]) -> int:
    """Connections, whether one end of each was sampled or both."""
    return len({frozenset((sample.local, sample.peer)) for sample in samples})
