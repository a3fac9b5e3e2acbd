"""A queue on the path overflowed, and TCP had to resend."""

from lab.evidence.trial import Trial
from lab.signatures.signature import Sighting, Signature


def detect(trial: Trial) -> Sighting | None:
    worst = max((q for q in trial.qdiscs if q.role == "queue"), key=lambda qdisc: qdisc.drops, default=None)
    resent = trial.counter("TcpRetransSegs")
    if worst is None or not worst.drops or not resent:
        return None
    return Sighting(
        f"the queue from {worst.link[0]} to {worst.link[1]} dropped {worst.drops} packets, "
        f"and {resent} segments were resent",
        {"link": list(worst.link), "drops": worst.drops, "retransmits": resent},
    )


SIGNATURE = Signature(
    name="bottleneck-drops",
    advice="A faster sender overruns a slower link. Deepen the queue, or pace or cap the sender.",
    detect=detect,
)
