"""A class of a shaper that runs empty must not take the other classes out of service.

From Linux 6.1.138, HFSC counted a class out twice when its fq_codel dropped packets and ran empty in one
dequeue. The parent then seemed idle while another class still had packets, which were never sent.
The fix is 90b662ea25f5 ("net/sched: sch_hfsc: Don't make class passive twice"), in 6.1.178 and 6.12.97.
"""

import pytest

from lab import Bottleneck, Bulk, Command, CompletionTime, Counted, Socket

pytestmark = pytest.mark.full

TWO_CLASSES = """
    tc qdisc replace $queue_switch handle 10: hfsc default 2
    tc class add dev $dev_switch parent 10: classid 10:1 hfsc ls rate 2mbit ul rate 2mbit
    tc class add dev $dev_switch parent 10:1 classid 10:2 hfsc ls rate 1mbit
    tc class add dev $dev_switch parent 10:1 classid 10:3 hfsc ls rate 1mbit
    tc qdisc add dev $dev_switch parent 10:2 fq_codel
    tc qdisc add dev $dev_switch parent 10:3 fq_codel
    tc filter add dev $dev_switch parent 10: protocol ip u32 match ip dport 8003 0xffff flowid 10:3
"""
UPLOAD = {"sender": "server", "receiver": "client", "sending": Socket(nodelay=True)}


def test_classes_that_drop_share_an_uplink(lab):
    """A long upload and short ones share an uplink through HFSC, in classes whose fq_codel drops."""
    lab.check(
        Bottleneck(rtt="10ms"),
        Command(TWO_CLASSES, on="server"),
        Bulk(name="long", **UPLOAD, size="250KB", port=8002),
        Bulk(name="short", **UPLOAD, size="40KB", repeat=4, port=8003),
        given=Counted("TcpRetransSegs"),
        keeps=CompletionTime(of="long", tolerance="25%"),
        known_fault=True,
        deadline="5s",
        sample_every="100ms",
    )


@pytest.mark.reproduction("hfsc-stall")
def test_reproduction(lab):
    """HFSC with fq_codel in its classes stops sending for good."""
    lab.reproduce_gate(
        test_classes_that_drop_share_an_uplink,
        broken="apt:linux-image-6.1.0-50-cloud-amd64:amd64=6.1.176-1",
        cured="apt:linux-image-6.1.0-52-cloud-amd64:amd64=6.1.180-1",
    )
