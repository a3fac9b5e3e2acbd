"""A socket must behave the same for its program once a proxy or a tracer has put it in a BPF sockmap.

From Linux 6.12.75, FIONREAD on such a socket counted only what a BPF program had passed to it. With no such
program it answered 0 while data waited, so a program that asks before it reads got no further.
The fix is 04af4efde58a ("bpf, sockmap: Account for receive queue in FIONREAD without a verdict program"),
in 6.12.114.
"""

import pytest

from lab import Bottleneck, Counted, Latency, Requests, Socket

pytestmark = pytest.mark.full


def test_reader_that_asks_what_is_queued(lab):
    """A client in a sockmap sizes each read by FIONREAD, and must get all of every response."""
    asking = Socket(sockmap=True, fionread=True)
    lab.check(
        Bottleneck(rtt="2ms"),
        Requests(client="client", server="server", response="20KB", count=10, asking=asking),
        given=Counted("TcpPassiveOpens"),
        keeps=Latency(percentile=50, tolerance="25%"),
        known_fault=True,
    )


@pytest.mark.reproduction("sockmap-fionread")
def test_reproduction(lab):
    """FIONREAD answers 0 for a socket in a sockmap, though a response waits in it."""
    lab.reproduce_gate(
        test_reader_that_asks_what_is_queued,
        broken="apt:linux-image-6.12.113+deb12-cloud-amd64:amd64=6.12.113-1~deb12u1",
        cured="apt:linux-image-6.12.115+deb12-cloud-amd64:amd64=6.12.115-2~deb12u1",
    )
