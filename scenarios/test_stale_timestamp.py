"""The time that a connection was idle must not count as a round trip, whatever order packets arrive in.

From 2013, Linux took the data but no timestamp from a segment whose ACK was older than one that it had seen.
It went on echoing a timestamp from before the idle spell. The sender of a retransmission has only that echo
to time it by, so its estimate of the round trip, and with that its next timeout, grew to many seconds.
The fix is 1b92780ae4fc ("tcp: refresh TS.Recent for accepted old ACKs"), in 6.1.191 and 6.12.113.
"""

import pytest

from lab import Bottleneck, Command, Conversation, Drops, Latency, Loss, Pause, Read, Socket, Write

pytestmark = pytest.mark.full

# As a home router does it, so that uploads do not slow downloads. Packets under 128 bytes skip the delay.
ACKS_FIRST = """
    tc qdisc replace $queue_switch handle 10: prio
    tc qdisc add dev $dev_switch parent 10:2 netem delay 30ms
    tc filter add dev $dev_switch parent 10: protocol ip u32 match u16 0 0xff80 at 2 flowid 10:1
"""
IDLE = Pause("60s")
# The first part is lost. The second keeps the server off its fast path, which did take the timestamp.
REQUEST = [Write(500), Pause("50ms"), Write(500)]
STREAM = [Write(1000), Pause("5ms")] * 80


def test_losses_after_an_idle_minute(lab):
    """After a minute both sides speak, and ACKs overtake a resent request. A later loss must cost little."""
    lab.check(
        Bottleneck(rtt="20ms", loss=Loss(segments=[2, 5], toward="switch")),
        Command(ACKS_FIRST, on="client"),
        Conversation(
            client="client",
            server="server",
            asks=[Write(500), Read(500), IDLE, *REQUEST, Read("80KB"), Write(500), Read(500)],
            answers=[Read(500), Write(500), IDLE, *STREAM, Read(1500), Write(500)],
            asking=Socket(nodelay=True),
            answering=Socket(nodelay=True),
        ),
        given=Drops(at_least=2),
        keeps=Latency(percentile=100, tolerance="50%"),  # of the whole script, without its pause
        deadline="3min",
        sample_every="2s",
    )


@pytest.mark.reproduction("stale-timestamp")
def test_reproduction(lab):
    """An idle minute is taken for a round trip, and the next lost segment waits for as long."""
    lab.reproduce_gate(
        test_losses_after_an_idle_minute,
        broken="apt:linux-image-6.12.111+deb12-cloud-amd64:amd64=6.12.111-1~deb12u1",
        cured="apt:linux-image-6.12.113+deb12-cloud-amd64:amd64=6.12.113-1~deb12u1",
    )
