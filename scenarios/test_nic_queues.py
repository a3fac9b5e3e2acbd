"""The sender's own NIC is the bottleneck, so its qdisc and TCP small queues decide what happens."""

import pytest

from lab import Bottleneck, Bulk, CompletionTime, Goodput, Reaches, Requests

pytestmark = pytest.mark.full


@pytest.mark.parametrize(
    ("shaper", "nic"), [("htb", "fifo"), ("htb", "fq_codel"), ("tbf", "fq"), ("tbf", "default")]
)
def test_requests_beside_a_transfer(lab, shaper, nic):
    """A transfer fills the NIC, and small requests from the same host still get through."""
    lab.check(
        Bottleneck(fast="1Gbit", slow="10Gbit", rtt="1ms", shaper=shaper, nic=nic),
        Bulk(sender="server", receiver="client", size="5MB", name="load"),
        Requests(client="server", server="client", count=12, at="10ms", jitter="2ms", name="requests"),
        given=Reaches("300Mbit"),
        keeps=[Goodput(of="load"), CompletionTime(of="requests", tolerance="25%")],
    )
