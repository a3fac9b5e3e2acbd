"""What was overrun must work as before once the flood is over. Small limits make a slow leak show soon."""

import pytest

from lab import (
    Bottleneck,
    Bulk,
    Cable,
    Command,
    CompletionTime,
    Counted,
    DatagramLoss,
    Datagrams,
    Drops,
    Requests,
    Socket,
    Sysctl,
)

pytestmark = pytest.mark.full

PEERS = {"sender": "server", "receiver": "client"}
QUEUES = {
    "fq_codel": "fq_codel limit 40 memory_limit 200kb",
    "fq_codel_by_memory": "fq_codel memory_limit 100kb",
    "fq": "fq limit 60 flow_limit 40",
    "cake": "cake besteffort memlimit 100kb",
    "prio": "prio",
    "pfifo_head_drop": "pfifo_head_drop limit 40",
}


@pytest.mark.parametrize("queue", QUEUES)
def test_a_queue_recovers(lab, queue):
    """UDP floods a router's queue. A download follows once that is empty."""
    net = Bottleneck(slow="20Mbit", rtt="4ms")
    short = "ip link set $dev_client txqueuelen 40\n" * (queue == "prio")

    lab.check(
        net,
        Command(f"{short}tc qdisc replace $queue_client {QUEUES[queue]}", on="switch"),
        Datagrams(name="flood", count=400, rate="100Mbit", burst=40, **PEERS),
        Bulk(name="after", size="40KB", at="200ms", sending=Socket(nodelay=True), **PEERS),
        given=Drops(net.bottleneck),
        keeps=[DatagramLoss(of="flood", tolerance="10%"), CompletionTime(of="after", tolerance="25%")],
        sample_every="1s",
    )


@pytest.mark.parametrize("ipv6", [False, True], ids=["ipv4", "ipv6"])
def test_reassembly_recovers(lab, ipv6):
    """Torn datagrams fill the room for fragments, and expire. Then many times that room is reassembled."""
    room = {"low_thresh": 90_000, "high_thresh": 100_000}
    # Behind an image's firewall it is conntrack that reassembles IPv6, with settings of its own.
    ipv6_timers = {"net.ipv6.ip6frag_": "time", "net.netfilter.nf_conntrack_frag6_": "timeout"}
    settings = {
        prefix + name: value
        for prefix, timer in (ipv6_timers if ipv6 else {"net.ipv4.ipfrag_": "time"}).items()
        for name, value in (room | {timer: 1}).items()
    }

    lab.check(
        Bottleneck(slow="100Mbit", queue="12KB", burst="4KB"),
        Sysctl(settings),
        Datagrams(name="torn", count=60, size=6000, burst=4, rate="40Mbit", **PEERS),
        # A small last fragment is copied into the first, and large ones are chained.
        Datagrams(name="copied", count=200, size=1500, rate="40Mbit", at="1400ms", **PEERS),
        Datagrams(name="chained", count=120, size=4000, rate="40Mbit", at="1500ms", **PEERS),
        given=Counted("Ip6ReasmTimeout" if ipv6 else "IpReasmTimeout"),
        keeps=[DatagramLoss(of=name) for name in ("copied", "chained")],
        ipv6=ipv6,
        sample_every="1s",
    )


def test_a_socket_recovers(lab):
    """Each burst overruns a small UDP buffer, and finds as much room as the first did."""
    lab.check(
        Cable(),
        Datagrams(count=600, burst=60, rate="20Mbit", rcvbuf="32KiB", read_pause="200us", **PEERS),
        given=Counted("UdpRcvbufErrors"),
        keeps=DatagramLoss(tolerance="10%"),
        sample_every="1s",
    )


def test_a_sender_is_woken(lab):
    """A UDP sender outruns its NIC, waits for room in its buffer, and still fills the link."""
    lab.check(
        Cable(rate="50Mbit"),
        Datagrams(count=300, burst=300, rate="1Gbit", sndbuf="16KiB", **PEERS),
        given=Counted("UdpOutDatagrams", at_least=300),
        keeps=[CompletionTime(tolerance="15%"), DatagramLoss()],
        sample_every="1s",
    )


def test_a_listener_recovers(lab):
    """Connects overrun a backlog of 1 and must try again. Later ones find it empty."""
    ends = {"client": "client", "server": "server", "backlog": 1}

    lab.check(
        Bottleneck(rtt="10ms"),
        Sysctl({"net.ipv4.tcp_syncookies": 0}),
        Requests(flows=4, repeat=3, think="100ms", **ends),
        given=Counted("TcpExtListenDrops"),
        keeps=CompletionTime(tolerance="50%"),
        sample_every="1s",
    )
