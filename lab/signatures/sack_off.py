"""A host that does not offer SACK at all."""

from lab.evidence.trial import Trial
from lab.signatures import connections
from lab.signatures.signature import Sighting, Signature


def detect(trial: Trial) -> Sighting | None:
    sockets = connections.established(trial)
    if trial.counter("TcpExtSyncookiesRecv"):  # a cookie strips SACK from a host that does offer it
        sockets = [sample for sample in sockets if not connections.is_bare(sample)]
    with_sack = {sample.host for sample in sockets if not connections.lacks(sample, "sack")}
    without = [sample for sample in sockets if sample.host not in with_sack]
    if not without:
        return None
    # Both ends of such a connection look alike; the hosts' settings, where known, tell whose doing it is.
    hosts = sorted({sample.host for sample in without})
    turned_off = [host for host in hosts if trial.settings.get(host, {}).get("net.ipv4.tcp_sack") == "0"]
    summary = f"no connection of {', '.join(turned_off or hosts)} has SACK"
    if turned_off:
        summary += " (net.ipv4.tcp_sack = 0)"
    resent, timeouts = trial.counter("TcpRetransSegs"), trial.counter("TcpExtTCPTimeouts")
    if resent:
        summary += f"; recovering from loss took {resent} retransmits and {timeouts} timeouts"
    return Sighting(
        summary,
        {
            "hosts": turned_off or hosts,
            "connections_without_sack": connections.count(without),
            "retransmits": resent,
            "timeouts": timeouts,
        },
    )


SIGNATURE = Signature(
    name="sack-off",
    advice="Set net.ipv4.tcp_sack = 1 on both ends. Where a peer cannot, cap the sender's window "
    "below the bottleneck's queue, so that nothing is lost.",
    detect=detect,
    samples_needed=1,
)
