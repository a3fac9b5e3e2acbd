"""A trial as named numbers, so that statistics can say what sets slow trials apart from fast ones."""

from collections import Counter

from lab.evidence.trial import Trial

_OPTIONS = {"sack": "SACK", "wscale": "window scaling", "ts": "timestamps"}
_ROLES = {"queue": "drops at a queue", "loss": "packets lost", "send-failure": "failed sends"}


def features(trial: Trial) -> dict[str, float]:
    """The most telling come first."""
    traces = [[s for s in trace if not s.state.startswith("SYN")] for trace in trial.traces()]
    traces = [trace for trace in traces if trace]
    senders = [trace for trace in traces if (trace[-1].acked_bytes or 0) > 10 * (trace[-1].mss or 0)]
    found: dict[str, float] = {
        f"a socket without {name}": sum(option not in (trace[-1].options or ()) for trace in traces)
        for option, name in _OPTIONS.items()
    }
    found["an unfinished workload"] = trial.unfinished() is not None
    found["a backed-off retransmission timer"] = sum(any(s.backoff for s in trace) for trace in traces)
    for field, name in (("cwnd", "congestion window"), ("peer_window_bytes", "peer's window")):
        peaks = [max(getattr(sample, field) or 0 for sample in trace) for trace in senders]
        found[f"the lowest peak of a {name}"] = min(peaks, default=0)
    found["ms limited by the peer's window"] = sum(t[-1].rwnd_limited_us or 0 for t in traces) / 1e3
    found["ms limited by the send buffer"] = sum(t[-1].sndbuf_limited_us or 0 for t in traces) / 1e3
    found |= {name: trial.drops(role) for role, name in _ROLES.items()}  # type: ignore[arg-type]
    counters: Counter[str] = Counter()
    for values in trial.counters.values():
        counters.update(values)
    return found | dict(sorted(counters.items()))
