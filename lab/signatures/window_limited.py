"""A sender spends most of its time waiting for the receiver's window, though the receiver keeps reading."""

from lab import units
from lab.evidence.trial import Trial
from lab.signatures.signature import Sighting, Signature

_MOSTLY = 0.8
# Every connection is held by the first window until autotuning has grown it, within a few round trips.
_FEWEST_ROUND_TRIPS = 20
_SHORTEST_US = 20_000  # the kernel counts these times in ticks


def detect(trial: Trial) -> Sighting | None:
    for trace in trial.traces():
        last, windows = trace[-1], [sample.peer_window_bytes for sample in trace]
        limited_us, busy_us = last.rwnd_limited_us or 0, last.busy_us or 0
        long_enough = limited_us >= max(_SHORTEST_US, _FEWEST_ROUND_TRIPS * (last.rtt_us or 0))
        if long_enough and limited_us >= _MOSTLY * busy_us and all(windows):
            largest = max(window or 0 for window in windows)
            return Sighting(
                f"a socket of {last.host} waited for the receiver's window, of at most "
                f"{units.show(largest, 'B')}, for {limited_us / busy_us:.0%} of its time",
                {"socket": last.name, "limited_us": limited_us, "busy_us": busy_us, "window_bytes": largest},
            )
    return None


SIGNATURE = Signature(
    name="window-limited",
    advice="The receive window is smaller than the path's bandwidth times its round trip. On the receiver, "
    "look at net.ipv4.tcp_rmem, tcp_moderate_rcvbuf, tcp_window_scaling, and SO_RCVBUF with rmem_max.",
    detect=detect,
    samples_needed=1,
)
