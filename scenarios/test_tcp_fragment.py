"""One write can overshoot a small send buffer. After a loss, TCP must still split it and resend.

The fix for CVE-2019-11478 refused that split, and Databricks saw a benchmark run 6 times slower after an
AMI upgrade in 2019. The scripted peer never fills its hole, so the fixed kernel times out too, but resends.
"""

import pytest
from scapy.layers.inet import TCP

from lab import (
    Bottleneck,
    Bulk,
    Capture,
    CompletionTime,
    Counted,
    Drops,
    Latency,
    Loss,
    Reply,
    Retransmits,
    RetransmitStall,
    ScriptedPeer,
    Socket,
    Sysctl,
)

BROKEN, FIXED = "fault:tcp-fragment", "fault:none"
SMALL_BUFFER = Socket(sndbuf=8192)
MSS = 1460
WHOLE_COURSE = {"deadline": "1000s", "sample_every": "5s"}  # tcp_retries2 gives up after about 925 s


def upload(size="1.4MB", **options):
    return Bulk(sender="server", receiver="client", size=size, **{"sending": SMALL_BUFFER, **options})


def shallow_switch():
    return Bottleneck(queue="24KB", rtt="200us")


def test_small_send_buffer_recovers_from_loss(lab):
    """An upload with an 8 KB send buffer loses three segments, and carries on."""
    net = Bottleneck(rtt="2ms", loss=Loss(segments=(100, 200, 300), toward="client"))

    lab.check(
        net,
        upload("600KB"),
        given=Drops(net.bottleneck),
        keeps=CompletionTime(tolerance="25%"),  # recovery waits on timers, so whole ticks come and go
        never=RetransmitStall,
        deadline="3s",
        sample_every="100ms",
    )


def sacks_around_a_hole_then_closes():
    syn_ack = TCP(flags="SA", seq=0, ack=1, window=65535, options=[("MSS", MSS), ("SAckOK", b"")])
    sack = TCP(flags="A", seq=1, ack=1, window=65535, options=[("SAck", (1 + 2 * MSS, 1 + 9 * MSS))])
    fin = TCP(flags="FA", seq=1, ack=1, window=65535)
    script = (Reply.of(syn_ack), Reply.of(sack, after=10 * MSS), Reply.of(fin, delay="20s"))
    return ScriptedPeer(
        sender="server", receiver="client", size="1MB", sending=Socket(sndbuf=4096), script=script
    )


def under_memory_pressure():
    slow_readers = Socket(rcvbuf="200KB", read_size="100KB", read_pause="100ms")
    return (
        # Each CPU may hold 256 pages in reserve. Under lower marks, one trial's pressure outlasts it.
        Sysctl({"net.ipv4.tcp_mem": "270 280 100000", "net.ipv4.tcp_wmem": "4096 16384 16384"}),
        Bulk(
            sender="client", receiver="client", size="300KB", flows=16, receiving=slow_readers, name="ballast"
        ),
        upload("200KB", flows=4, at="20ms", sending=Socket()),
    )


@pytest.mark.reproduction("tcp-fragment")
def test_reproduction(lab):
    """After the fix for CVE-2019-11478, an upload that loses a packet hangs for 15 minutes and fails."""

    def both(name, net, *steps, given=Drops(), trials=1):  # noqa: B008
        options = {"given": given, "trials": trials, **WHOLE_COURSE}
        return (
            lab.arm(name, net, *steps, kernel=BROKEN, shows=RetransmitStall, **options),
            lab.arm(f"{name}, with the fix", net, *steps, kernel=FIXED, never=RetransmitStall, **options),
        )

    broken, cured = both("one upload", shallow_switch(), upload(), Capture(on="server"), trials=2)
    rarely_loses = Bottleneck(rtt="200us", loss=Loss(segments=(3000,), toward="client"))
    peer = sacks_around_a_hole_then_closes()
    lab.reproduce(
        RetransmitStall,
        broken=broken,
        cured=cured,
        others=[
            # The loss falls on a segment that must be split in about three trials of five.
            *both("50 uploads, one loss", rarely_loses, upload("200KB", flows=5, repeat=10), trials=8),
            *both(
                "the peer sends FIN",
                Bottleneck(),
                peer,
                Capture(on="server"),
                given=Counted("TcpInSegs", 3, on="server"),
            ),
            *both(
                "memory pressure",
                shallow_switch(),
                *under_memory_pressure(),
                given=[Drops(), Counted("TcpExtTCPMemoryPressures")],
            ),
        ],
        measure=[CompletionTime(), Latency(percentile=50), Retransmits()],
    )
