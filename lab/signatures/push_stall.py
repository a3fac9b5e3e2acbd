"""Data sits in the send queue although nothing holds it back: nobody told TCP to push it."""

from itertools import pairwise

from lab import units
from lab.evidence.trial import SocketSample, Trial
from lab.signatures.signature import Sighting, Signature

_SHORTEST_STALL_MS = 30
_LARGEST_PACKET_BYTES = 65536


def _free_to_send(sample: SocketSample) -> bool:
    """Data waits, though neither a window, the host's own queue nor Nagle's rule holds it back."""
    if not sample.notsent_bytes or not sample.mss or sample.unacked is None or sample.in_nic_bytes:
        return False
    if sample.timer == "probe":  # a closed window, a cork or a failed send
        return False
    needed_bytes = sample.unacked * sample.mss + min(sample.notsent_bytes, sample.mss)
    if sample.peer_window_bytes is not None and sample.peer_window_bytes < needed_bytes:
        return False
    return sample.unacked == 0 or _awaits_delayed_ack(sample, sample.unacked, sample.mss)


def _awaits_delayed_ack(sample: SocketSample, unacked: int, mss: int) -> bool:
    """Nagle's rule holds only a short segment back, and only while another short one is in flight."""
    if sample.sent_bytes is None or sample.peer_window_bytes is None or sample.ca_state != "open":
        return False
    in_flight_bytes = sample.sent_bytes - (sample.retransmitted_bytes or 0) - (sample.acked_bytes or 0)
    all_full = unacked * mss - in_flight_bytes in (0, 1)  # a client's acked bytes count its SYN
    # With either window half used, TCP may be waiting to fill a larger packet.
    roomy = (sample.cwnd or 0) >= 2 * unacked and sample.peer_window_bytes >= 2 * in_flight_bytes
    return (
        (all_full or (sample.notsent_bytes or 0) >= mss)
        and roomy
        and in_flight_bytes <= _LARGEST_PACKET_BYTES
    )


def _long_silent(sample: SocketSample) -> bool:
    pacing_ms = 1e3 * _LARGEST_PACKET_BYTES / sample.pacing_bytes_per_s if sample.pacing_bytes_per_s else 0
    round_trip_ms = (sample.min_rtt_us or 0) / 1e3 if sample.unacked else 0
    return (sample.last_send_ms or 0) >= _SHORTEST_STALL_MS + 2 * (pacing_ms + round_trip_ms)


def detect(trial: Trial) -> Sighting | None:
    # One sample could catch a write in progress after an idle spell. Two with no send between cannot.
    stalled = [
        later
        for trace in trial.traces()
        for earlier, later in pairwise(trace)
        if earlier.data_segs_out == later.data_segs_out
        and _free_to_send(earlier)
        and _free_to_send(later)
        and _long_silent(later)
    ]
    if not stalled:
        return None
    worst = max(stalled, key=lambda sample: sample.last_send_ms or 0)
    silent_s = (worst.last_send_ms or 0) / 1e3
    return Sighting(
        f"a socket of {worst.host} held {units.show(worst.notsent_bytes or 0, 'B')} unsent for "
        f"{units.show(silent_s, 's')} with both windows open, "
        + ("until a delayed ACK came" if worst.unacked else "and no ACK was due to release it"),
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
    samples_needed=1,
)
