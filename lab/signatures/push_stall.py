"""Data sits in the send queue although nothing holds it back: nobody told TCP to push it."""

from lab import units
from lab.evidence.trial import SocketSample, Trial
from lab.signatures.signature import Sighting, Signature

_SHORTEST_STALL_MS = 30
_LARGEST_PACKET_BYTES = 65536


def _stalled(sample: SocketSample) -> bool:
    """With nothing in flight, neither the congestion window nor Nagle's rule can be the reason.

    A closed window, a cork and a failed send all leave a timer running, and pacing has its own delay.
    """
    if not sample.notsent_bytes or sample.unacked != 0 or sample.timer in ("probe", "retransmit"):
        return False
    if sample.peer_window_bytes is not None and sample.peer_window_bytes < (sample.mss or 1):
        return False
    pacing_ms = 1e3 * _LARGEST_PACKET_BYTES / sample.pacing_bytes_per_s if sample.pacing_bytes_per_s else 0
    return (sample.last_send_ms or 0) >= _SHORTEST_STALL_MS + 2 * pacing_ms


def detect(trial: Trial) -> Sighting | None:
    # One sample could catch a write in progress after an idle spell. Two with no send between cannot.
    stalled = [
        later
        for trace in trial.traces()
        for earlier, later in zip(trace, trace[1:], strict=False)
        if _stalled(earlier) and _stalled(later) and earlier.data_segs_out == later.data_segs_out
    ]
    if not stalled:
        return None
    worst = max(stalled, key=lambda sample: sample.last_send_ms or 0)
    silent_s = (worst.last_send_ms or 0) / 1e3
    return Sighting(
        f"a socket of {worst.host} held {units.show(worst.notsent_bytes or 0, 'B')} unsent for "
        f"{units.show(silent_s, 's')}, with an open window, nothing in flight and no timer",
        {
            "socket": worst.name,
            "pauses": len({(sample.name, sample.data_segs_out) for sample in stalled}),
            "silent_s": silent_s,
            "notsent_bytes": worst.notsent_bytes,
            "cwnd": worst.cwnd,
            "peer_window_bytes": worst.peer_window_bytes,
        },
    )


SIGNATURE = Signature(
    name="push-stall",
    advice="The last piece of a write was marked as having more to come. With splice(), use a kernel with "
    'commit ae62ca7b0321 ("tcp: fix MSG_SENDPAGE_NOTLAST logic"); until then pass splice() the exact '
    "length in the pipe, or use send(). Otherwise look for a stray MSG_MORE or SPLICE_F_MORE.",
    detect=detect,
)
