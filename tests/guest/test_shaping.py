"""Each way to shape a link does in a real guest what it says, and a link that cannot work is refused."""

import pytest

from lab import (
    Batches,
    Bottleneck,
    Bulk,
    Chain,
    ChangeLink,
    ConnectTime,
    Dumbbell,
    Fairness,
    Goodput,
    Latency,
    Loss,
    Requests,
    Socket,
    Sysctl,
)
from lab.errors import InputError
from lab.plan.network import from_topo


def upload(size, **options):
    return Bulk(sender="server", receiver="client", size=size, **options)


def pings(count, **options):
    return Requests(client="server", server="client", count=count, name="pings", **options)


def queue(done, *link):
    return next(qdisc for qdisc in done.qdiscs if qdisc.role == "queue" and qdisc.link == link)


@pytest.mark.guest
def test_htb_holds_a_rate_and_follows_a_change(trial):
    net = Bottleneck(slow="200Mbit", queue="4MB", shaper="htb")
    later = upload("2MB", at="200ms", name="later")
    done = trial(net, upload("2MB", name="first"), ChangeLink(net.bottleneck, "100Mbit", at="150ms"), later)
    assert queue(done, *net.bottleneck).kind == "htb+bfifo"
    assert Goodput(of="first").measure(done) == pytest.approx(0.956 * 200e6, rel=0.06)
    assert Goodput(of="later").measure(done) == pytest.approx(0.956 * 100e6, rel=0.06)


@pytest.mark.guest
def test_a_full_queue_behind_htb_drops(trial):
    net = Bottleneck(slow="100Mbit", queue="70KB", rtt="10ms", shaper="htb")
    done = trial(net, upload("1MB", sending=Socket(congestion="reno")))
    assert queue(done, *net.bottleneck).drops > 0


@pytest.mark.guest
@pytest.mark.parametrize("nic", ["fq", "fq_codel"])
def test_a_fair_nic_lets_requests_past_a_transfer(trial, nic):
    def latency(nic):
        done = trial(Bottleneck("1Gbit", "10Gbit", nic=nic), upload("5MB"), pings(8, at="10ms"))
        return queue(done, "server", "switch").kind, Latency(of="pings").measure(done)

    (kind, fair), (_, fifo) = latency(nic), latency("fifo")
    assert kind == f"tbf+{nic}"
    assert fair < 0.7 * fifo


@pytest.mark.guest
@pytest.mark.parametrize("name", ["fq", "pfifo_fast", "sfq"])
def test_the_default_nic_follows_the_targets_setting(trial, tmp_path, name):
    (file := tmp_path / "qdisc.conf").write_text(f"net.core.default_qdisc = {name}\n")
    done = trial(Bottleneck(nic="default"), upload("100KB"), sysctl_files=[file])
    assert queue(done, "server", "switch").kind == f"tbf+{name}"
    assert queue(done, "switch", "client").kind == "tbf"


@pytest.mark.guest
def test_fq_codel_on_a_switch_drops_long_before_it_is_full(trial):
    net = Bottleneck(slow="100Mbit", queue="8MB", rtt="4ms", mtu=9000, qdisc="fq_codel")
    done = trial(net, upload("4MB", sending=Socket(congestion="reno")), pings(5, at="100ms"))
    assert queue(done, *net.bottleneck).drops > 0
    assert Latency(of="pings").measure(done) < 8e-3


@pytest.mark.guest
def test_jitter_spreads_round_trips_around_the_delay(trial):
    done = trial(Dumbbell(rtt="10ms", jitter="2ms"), pings(60))
    times = done.flows[0].latencies_s
    assert 6e-3 < min(times) < 8.5e-3
    assert 11.5e-3 < max(times) < 14.3e-3


@pytest.mark.guest
def test_a_share_of_packets_skips_the_delay(trial):
    done = trial(Dumbbell(rtt="10ms", reorder="20%"), pings(100))
    early = [time for time in done.flows[0].latencies_s if time < 6e-3]
    assert 20 <= len(early) <= 52  # either direction: 36 of 100


@pytest.mark.guest
@pytest.mark.parametrize(("toward", "waits"), [("switch", 1), (None, 2)])
def test_batches_hold_packets_for_their_turn(trial, toward, waits):
    done = trial(Bottleneck(rtt="100us", batches=Batches("4ms", toward)), pings(40, think="10ms"))
    assert Latency().measure(done) == pytest.approx(waits * 4e-3, rel=0.25)


@pytest.mark.guest
def test_packets_that_wait_for_a_nics_turn_count_against_small_queues(trial):
    def goodput(limit):
        net = Chain("server", "client", rtt="1ms", nic_turns="400us")
        return Goodput().measure(
            trial(net, upload("12MB"), Sysctl({"net.ipv4.tcp_limit_output_bytes": limit}))
        )

    assert goodput(4096) < 0.7 * goodput(2**20)


@pytest.mark.guest
def test_ends_with_different_mtus_agree_on_the_smaller(trial):
    def segment(mtu, client_mtu):
        done = trial(Bottleneck(mtu=mtu, client_mtu=client_mtu), upload("1MB"))
        return max(sample.mss or 0 for sample in done.sockets if sample.host == "server")

    assert [segment(9000, 4000), segment(1500, 9000)] == [4000 - 52, 1500 - 52]


@pytest.mark.guest
def test_a_smaller_path_mtu_is_discovered(trial):
    done = trial(Dumbbell(mtu=1300), upload("100KB"))
    assert [sample.mss for sample in done.sockets if sample.host == "server"][-1] == 1300 - 52
    assert done.counter("IcmpInDestUnreachs", "server") > 0


@pytest.mark.guest
def test_only_packets_above_the_size_are_lost(trial):
    def lost(segment):
        steps = upload("20KB", sending=Socket(max_segment=segment)), Sysctl({"net.ipv4.tcp_mtu_probing": 1})
        done = trial(Dumbbell(loss=Loss(above=1300)), *steps, deadline="30s", sample_every="1s")
        assert done.counter("IcmpInDestUnreachs") == 0
        return done.drops("loss")

    assert lost(1300 - 40) == 0
    assert lost(1301 - 40) > 0


@pytest.mark.guest
def test_flows_start_at_seeded_moments_and_connect_in_one_round_trip(measure):
    first, second = measure(Bottleneck(rtt="10ms"), pings(1, flows=6, jitter="200ms"), seeds=(1, 2)).trials
    starts = [[flow.start_s for flow in done.flows] for done in (first, second)]
    assert all(0 <= min(each) < max(each) - 0.05 < 0.151 for each in starts)
    assert starts[0] != pytest.approx(starts[1], abs=0.01)
    assert ConnectTime(percentile=100).measure(first) == pytest.approx(10e-3, rel=0.05)


@pytest.mark.guest
def test_fairness_falls_when_one_flow_is_held_back(trial):
    def paced(rate):
        return upload("1MB", sending=Socket(max_pacing_rate=rate))

    equal = trial(Bottleneck(), paced("100Mbit"), paced("100Mbit"))
    unequal = trial(Bottleneck(), paced("100Mbit"), paced("25Mbit"))
    assert Fairness().measure(equal) > 0.99
    assert Fairness().measure(unequal) == pytest.approx(125**2 / (2 * (100**2 + 25**2)), abs=0.03)


@pytest.mark.parametrize(
    ("topology", "complaint"),
    [
        (lambda: Bottleneck(shaper="cake"), "shaper is tbf or htb"),
        (lambda: Bottleneck(qdisc="fq"), "qdisc is fifo or fq_codel"),
        (lambda: Bottleneck(fast=None, nic="fq"), "nic needs a rate"),
        (lambda: Bottleneck(client_mtu=0), "mtu=0 must be"),
        (lambda: Bottleneck(reorder="5%"), "reorder needs a delay"),
        (lambda: Dumbbell(reorder="100%"), "below 100%"),
        (lambda: Dumbbell(rtt="2ms", jitter="2ms"), "jitter must not exceed delay"),
        (lambda: Dumbbell(batches=Batches("0s")), "every='0s' must be"),
        (lambda: Dumbbell(batches=Batches("1ms", toward="server")), "batches must be toward one of"),
        (lambda: Dumbbell(loss=Loss("1%", above=1300)), "give either"),
        (lambda: Dumbbell(loss=Loss(above=100)), "above=100 must be"),
    ],
)
def test_a_link_that_cannot_work_is_refused(topology, complaint):
    with pytest.raises(InputError, match=complaint):
        from_topo(topology())
