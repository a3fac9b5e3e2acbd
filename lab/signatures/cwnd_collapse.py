"""The congestion window falls to almost nothing, again and again, though nothing was lost."""

from itertools import pairwise

from lab.evidence.trial import SocketSample, Trial
from lab.signatures.signature import Sighting, Signature

# No healthy response without loss goes this low: a restart after idle returns to 10 segments, BBR
# probes at 4, and a reduction on a congestion signal keeps half or more.
_FLOOR_SEGMENTS = 3
_LOWEST_PEAK_SEGMENTS = 10
_FEWEST_COLLAPSES = 3


def _peaks_before_collapses(trace: list[SocketSample]) -> list[int]:
    peaks, peak = [], 0
    for earlier, later in pairwise(trace):
        if earlier.cwnd is None or later.cwnd is None:
            continue
        peak = max(peak, earlier.cwnd)
        if later.retransmits != earlier.retransmits or later.ca_state not in ("open", None) or later.backoff:
            peak = 0
        elif later.cwnd <= _FLOOR_SEGMENTS and peak >= _LOWEST_PEAK_SEGMENTS:
            peaks.append(peak)
            peak = 0
    return peaks


def detect(trial: Trial) -> Sighting | None:
    traces = ((_peaks_before_collapses(trace), trace) for trace in trial.traces())
    peaks, trace = max(traces, key=lambda found: len(found[0]), default=([], []))
    if len(peaks) < _FEWEST_COLLAPSES:
        return None
    windows = [sample.cwnd for sample in trace if sample.cwnd is not None]
    start = windows.index(min(windows))
    return Sighting(
        f"the congestion window of a socket of {trace[0].host} fell {len(peaks)} times from as much as "
        f"{max(peaks)} segments to {_FLOOR_SEGMENTS} or fewer, with no retransmit to explain it",
        {
            "socket": trace[0].name,
            "collapses": len(peaks),
            "highest_peak": max(peaks),
            "retransmits": trace[-1].retransmits,
            "cwnd_trace": windows[max(start - 10, 0) : start + 70],
        },
    )


SIGNATURE = Signature(
    name="cwnd-collapse",
    advice="The stack takes a passing local send failure (ENOBUFS) for a timeout. It should shrink the "
    "window gently, by one segment or as for ECN. Until then, make failures rarer: a deeper "
    "transmit queue, or a larger MTU.",
    detect=detect,
)
