"""Scripts and socket features do on a real kernel what they say, as its own counters show."""

import io

import pytest

from lab import (
    AwaitClose,
    Bottleneck,
    Bulk,
    Cable,
    Capture,
    Close,
    Command,
    Conversation,
    Datagrams,
    Duplex,
    HalfClose,
    Pause,
    Program,
    Read,
    Requests,
    Socket,
    Sysctl,
    Write,
)
from lab.evidence.pcap_files import CaptureFile

pytestmark = pytest.mark.guest

PEERS = {"client": "client", "server": "server"}


def by_name(trial):
    return {flow.workload: flow for flow in trial.flows}


def assert_whole(block):
    assert block.failure is None
    assert (block.trials[0].unfinished(), block.verification.unfinished) == (None, None)
    for stream in block.verification.streams:
        assert (stream.received_bytes, stream.wrong_bytes, stream.surplus_bytes) == (stream.sent_bytes, 0, 0)


@pytest.mark.parametrize("epoll", [False, True])
def test_every_way_of_writing_and_reading_works_in_both_directions_at_once(measure, epoll):
    small = {"epoll": epoll, "sndbuf": 20_000, "rcvbuf": 20_000, "nodelay": True}  # far less than is sent
    ends = [Socket(method=method, **small) for method in ("send", "sendfile", "splice", "zerocopy")]
    ends += [Socket(rcvlowat=5000, cork=True, **small), Socket(read_size=9000, read_pause="1ms", **small)]
    asks = [Duplex("150KB", "120KB"), Pause("5ms"), Write(7), Read(9)]
    talks = [Conversation(asks=asks, rounds=2, flows=2, asking=end, answering=end, **PEERS) for end in ends]
    secret = Conversation(asks=asks, tls=True, asking=ends[0], answering=ends[1], **PEERS)
    block = measure(Cable(delay="200us"), *talks, secret)
    assert_whole(block)
    assert [flow.delivered_bytes for flow in block.trials[0].flows] == [2 * 270_016] * 12 + [270_016]


HAS_THE_CPUS_CIPHER = "grep -q -E 'gcm-aesni|gcm-aes-ce' /proc/crypto"


@pytest.mark.parametrize("tls", [True, False])
def test_the_cpus_own_ciphers_come_with_the_first_that_is_asked_for(measure, tls):
    talk = Conversation(asks=[Write(100), Read(100), Pause("300ms")], tls=tls, **PEERS)
    look = Command(HAS_THE_CPUS_CIPHER, on="server", at="200ms")
    failure = measure(Cable(), talk, look).failure
    assert (failure and failure.kind) == (None if tls else "command")


@pytest.mark.parametrize(
    ("module", "fast"), [("tcp-ulp-tls", True), ("xfrm-type-2-50", True), ("veth", False)]
)
def test_they_come_with_a_user_of_ciphers_too_which_may_ask_for_none(measure, module, fast):
    ask = Command(f"sh -c '/sbin/modprobe {module}'", on="server")
    look = Command(HAS_THE_CPUS_CIPHER, on="server")
    failure = measure(Cable(), ask, look, Conversation(asks=[Write(1), Read(1)], **PEERS)).failure
    assert (failure and "/proc/crypto` on server exited with 1" in failure.message) == (
        None if fast else True
    )


def test_endings_pauses_and_receipts(measure):
    talks = {
        "streamed": {"asks": [Write(100), Pause("50ms")], "rounds": 3},
        "half": {"asks": [Write(100), HalfClose(), Read(200), AwaitClose()]},
        "server first": {"asks": [Write(1), Read(9), AwaitClose()], "answers": [Read(1), Write(9), Close()]},
        "reset": {"asks": [Write(1), AwaitClose(by="reset")]},
        "slow server": {"asks": [Write(1), Read(1)], "answers": [Read(1), Pause("30ms"), Write(1)]},
    }
    block = measure(Cable(delay="5ms"), *(Conversation(name=n, **each, **PEERS) for n, each in talks.items()))
    assert_whole(block)
    (trial,), flows = block.trials, by_name(block.trials[0])
    assert flows["streamed"].delivered_bytes == 300
    assert flows["streamed"].latencies_s == pytest.approx([0, 0, 0.01], abs=2e-3)  # the last has the receipt
    assert flows["slow server"].latencies_s == pytest.approx([0.04], abs=2e-3)
    assert trial.counter("TcpExtTCPAbortOnData", "server") == trial.counter("TcpEstabResets", "client") == 1


def test_an_ending_that_does_not_come_is_unfinished(trial):
    wrong = Conversation(asks=[Write(1), AwaitClose(by="reset")], answers=[Read(1), Close()], **PEERS)
    assert "a close in place of the error" in trial(Cable(), wrong).unfinished()


def test_socket_features_take_hold(measure):
    many = {"asking": Socket(epoll=True), "answering": Socket(epoll=True)}
    block = measure(
        Bottleneck(rtt="4ms"),
        Sysctl({"net.ipv4.tcp_fastopen": 3}),
        Requests(name="fast", fastopen=True, repeat=3, **PEERS),
        Bulk(sender="server", receiver="client", size="50KB", mptcp=True),
        Requests(count=2, think="3500ms", asking=Socket(keepalive="1s"), **PEERS),
        Requests(name="many", flows=100, listeners=3, jitter="50ms", at="100ms", **many, **PEERS),
        sample_every="1s",
    )
    assert_whole(block)
    (trial,) = block.trials
    assert trial.counter("TcpExtTCPFastOpenActive") == 2
    assert trial.counter("MPTcpExtMPCapableACKRX") == 1
    assert trial.counter("TcpExtTCPKeepAlive") == 3
    assert sum(flow.workload == "many" and not flow.error for flow in trial.flows) == 100


def test_sockets_join_a_sockmap_and_read_what_fionread_says(measure):
    ends = [Socket(sockmap=True, fionread=True, epoll=epoll) for epoll in (False, True)]
    asks = [Write("30KB"), Read("50KB"), Pause("500ms"), Write(1), HalfClose(), Read(1), AwaitClose()]
    count_maps = "ls -l /proc/[0-9]*/fd 2>&1 | grep -c bpf-map"
    block = measure(
        Cable(delay="1ms"),
        *(Conversation(asks=asks, asking=end, answering=end, **PEERS) for end in ends),
        Program(host="client", command=["sh", "-c", count_maps], include=["ls", "grep"], at="100ms"),
        sample_every="100ms",
    )
    assert_whole(block)
    assert [flow.delivered_bytes for flow in block.trials[0].flows] == [80_002] * 2
    assert int(block.trials[0].programs[0].output) == 4  # a map for each end


def test_datagrams_are_counted_and_verified(measure):
    def stream(name, **more):
        return Datagrams(name=name, sender="server", receiver="client", count=64, rate="5Mbit", **more)

    rules = """table ip t { chain c { type filter hook output priority 0;
        udp dport 5203 @th,800,8 set 0; }; }"""
    lose = "nft add chain ip t lost { type filter hook input priority 0 ; }"
    block = measure(
        Cable(),
        stream("whole", gso=8, gro=True),
        stream("lossy"),
        stream("changed"),
        Command("nft -f -", input=rules),
        Command(f"{lose}\nnft add rule ip t lost udp dport 5202 numgen inc mod 4 == 0 drop", on="client"),
    )
    (trial,) = block.trials
    assert {name: flow.lost_share for name, flow in by_name(trial).items()} == {
        "whole": 0,
        "lossy": 0.25,
        "changed": 0,
    }
    assert trial.counter("UdpOutDatagrams", "server") == 64 // 8 + 64 + 64
    assert trial.counter("UdpInDatagrams", "client") == 64 // 8 + 48 + 64
    assert [each.workload for each in block.verification.streams if each.wrong_bytes] == ["changed"]


def test_only_a_connected_sender_hears_that_a_port_is_closed(trial):
    rules = "table ip t { chain c { type filter hook input priority 0; udp dport 1-65535 reject; }; }"
    ends = {"sender": "server", "receiver": "client", "count": 4, "rate": "1Mbit"}
    result = trial(
        Cable(),
        Command("nft -f -", input=rules, on="client"),
        Datagrams(name="connected", **ends),
        Datagrams(name="unconnected", connected=False, **ends),
    )
    assert [flow.workload for flow in result.flows if flow.error == "ECONNREFUSED"] == ["connected"]
    assert result.counter("UdpOutDatagrams", "server") == 1 + 4


@pytest.mark.parametrize(("pause", "error"), [("50ms", None), ("400ms", "ETIMEDOUT")])
@pytest.mark.parametrize("udp", [False, True])
def test_a_read_gives_up_at_its_timeout_and_no_sooner(trial, udp, pause, error):
    script = {"asks": [Write(10), Read(3000)], "answers": [Read(10), Pause(pause), Write(3000)]}
    talk = Conversation(client="client", server="server", udp=udp, asking=Socket(timeout="200ms"), **script)
    result = trial(Cable(), talk)
    assert [flow.error for flow in result.flows] == [error]
    assert result.counter("UdpInDatagrams") == udp * (1 if error else 2)


def test_a_dscp_is_on_the_wire_and_udp_is_cut_up_where_a_link_has_no_offloads(trial):
    stream = Datagrams(sender="server", receiver="client", count=8, gso=8, rate="1Gbit", dscp=46)
    for offloads, sizes in ((True, [8 * 1200 + 42]), (False, [1242] * 8)):
        pcap = trial(Cable(offloads=offloads), Capture(on="server"), stream).captures["server"]
        frames = list(CaptureFile(io.BytesIO(pcap)).frames())
        assert [(size, frame[15] >> 2) for _, frame, size, _ in frames] == [(size, 46) for size in sizes]
