"""The scenarios of the stored run. They are small, and pack no program, to keep it small."""

from lab import Bottleneck, Bulk, Capture, Drops, Finishes, Goodput, Latency, Requests, SackOff


def test_fills_a_slow_link(lab):
    """A 1G server feeds a 100M client through a shallow switch queue."""
    net = Bottleneck(fast="1Gbit", slow="100Mbit", queue="32KiB", rtt="2ms")
    lab.check(
        net,
        Bulk(sender="server", receiver="client", size="400KB"),
        Capture(on="server", packets=80),
        given=Drops(net.bottleneck),
        keeps=Goodput(),
        never=SackOff,
        sample_every="4ms",
    )


def test_answers_at_once(lab):
    """Small requests take one round trip each."""
    requests = Requests(client="client", server="server", request=100, response="4KB", count=20)
    lab.check(Bottleneck(rtt="2ms"), requests, given=Finishes(), keeps=Latency())
