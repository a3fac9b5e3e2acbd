"""A receiver closed its window while the sender had more to send."""

from lab.evidence.trial import Trial
from lab.signatures.signature import Sighting, Signature


def detect(trial: Trial) -> Sighting | None:
    blocked = [sample for sample in trial.sockets if sample.peer_window_bytes == 0 and sample.notsent_bytes]
    closings = trial.counter("TcpExtTCPToZeroWindowAdv")
    if not blocked and not closings:
        return None
    longest_ms = max((sample.last_send_ms or 0 for sample in blocked), default=0)
    return Sighting(
        f"a receiver closed its window {max(closings, 1)} times"
        + (f", and a socket of {blocked[0].host} waited for up to {longest_ms} ms" if blocked else ""),
        {"closings": closings, "longest_wait_ms": longest_ms, "probes": trial.counter("TcpExtTCPWinProbe")},
    )


SIGNATURE = Signature(
    name="zero-window",
    advice="The receiving program reads more slowly than the data arrives, or its host is short of TCP "
    "memory. Look at the reader, then at net.ipv4.tcp_rmem and tcp_mem.",
    detect=detect,
)
