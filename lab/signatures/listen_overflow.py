"""A listener's SYN queue or accept queue was full."""

from lab.evidence.trial import Trial
from lab.signatures.signature import Sighting, Signature

_COUNTERS = {
    "TcpExtTCPReqQFullDoCookies": "answered with a SYN cookie",
    "TcpExtTCPReqQFullDrop": "dropped at a full SYN queue",
    "TcpExtListenOverflows": "dropped at a full accept queue",
}


def detect(trial: Trial) -> Sighting | None:
    counts = {name: trial.counter(name) for name in _COUNTERS if trial.counter(name)}
    if not counts:
        return None
    hosts = [host for host in trial.counters if any(trial.counter(name, host) for name in counts)]
    outcomes = ", ".join(f"{count} {_COUNTERS[name]}" for name, count in counts.items())
    somaxconn = trial.settings.get(hosts[0], {}).get("net.core.somaxconn")
    return Sighting(
        f"connects outran the listen backlog on {', '.join(hosts)}: {outcomes}",
        {"hosts": hosts, **counts, "somaxconn": somaxconn},
    )


SIGNATURE = Signature(
    name="listen-overflow",
    advice="Pass a larger backlog to listen(), and keep net.core.somaxconn at least as large.",
    detect=detect,
)
