"""Without SACK, duplicate ACKs must start a fast retransmit even while the peer sends data of its own.

Linux took an ACK that followed the peer's own data for a window update, and so not for a duplicate. Each
loss then waited for a timeout. The fix is 11140c51df12 ("tcp: Fix dup-ack detection on non-SACK bidirectional
data transfer."), in 6.1.194 and 6.12.120.
"""

import pytest

from lab import Bottleneck, CompletionTime, Conversation, Drops, Loss, Pause, Read, Socket, Sysctl, Write

pytestmark = pytest.mark.full


def test_loss_while_both_sides_send(lab):
    """Two peers without SACK keep sending each other messages, and one is lost. That must cost no timeout."""
    lab.check(
        Bottleneck(rtt="10ms", loss=Loss(segments=[3], toward="client")),
        Sysctl({"net.ipv4.tcp_sack": 0}),
        Conversation(
            client="client",
            server="server",
            asks=[*[Write(100), Pause("4ms")] * 25, Read(12_000)],
            answers=[*[Write(1000), Pause("8ms")] * 12, Read(2500)],
            asking=Socket(nodelay=True),
            answering=Socket(nodelay=True),
        ),
        given=Drops(),
        keeps=CompletionTime(tolerance="25%"),
        sample_every="50ms",
    )


@pytest.mark.reproduction("duplex-dupacks")
def test_reproduction(lab):
    """Without SACK, a loss waits for a timeout whenever the peer is sending too."""
    lab.reproduce_gate(
        test_loss_while_both_sides_send,
        broken="apt:linux-image-6.12.118+deb12-cloud-amd64:amd64=6.12.118-1~deb12u1",
        cured="apt:linux-image-6.12.121+deb12-cloud-amd64:amd64=6.12.121-1~deb12u1",
    )
