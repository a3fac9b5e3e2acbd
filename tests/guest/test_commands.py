"""Set-up commands and modules, on a real kernel."""

import pytest

from lab import Bottleneck, Bulk, Cable, Command, LoadModule, Program, Requests, Socket

pytestmark = pytest.mark.guest

HELLO = Requests(client="client", server="server")


def test_commands_run_on_any_node_before_and_during_the_timeline(trial):
    slower = "tc qdisc replace $queue_client netem delay 30ms"
    result = trial(
        Bottleneck(rtt="2ms"),
        Requests(client="client", server="server", count=2, think="100ms"),
        Command(slower, on="switch", at="50ms"),
        Command("ip link add br0 type bridge\nbridge link\nethtool -K eth0 gro on\nwg show"),
        Command("nft -f -", on="server", input="table ip t { chain c { ip saddr $client counter; }; }"),
        LoadModule("tcp_westwood"),
        LoadModule("tcp_cubic", {"beta": 819}),
        LoadModule("dummy", {"numdummies": 0}),
        Program(host="server", command=("cat", "/proc/modules", "/sys/module/tcp_cubic/parameters/beta")),
    )
    before, after = result.flows[0].latencies_s
    assert (before, after) == pytest.approx((2e-3, 32e-3), rel=0.2)
    lines = result.programs[0].output.splitlines()
    assert {"bridge", "nf_tables", "tcp_westwood", "dummy", "819"} <= {line.split()[0] for line in lines}
    assert "tbf+netem" in {qdisc.kind for qdisc in result.qdiscs}


@pytest.mark.parametrize(
    ("step", "kind", "message"),
    [
        (
            Command("ip link set eth0 up\nip link set eth7 up\nip link", on="client", at="1ms"),
            "command",
            '`ip link set eth7 up` on client at 1ms exited with 1: Cannot find device "eth7"',
        ),
        (Command("sleep 99", on="server"), "command", "`sleep 99` on server did not end within 30 s"),
        (
            Command("ip link add x type warp"),
            "missing-feature",
            "has no module for rtnl-link-warp, so `ip link",
        ),
        (LoadModule("warp"), "missing-feature", "the kernel lacks warp: warp is not among the modules"),
        (
            Bulk(sender="server", receiver="client", size=1, sending=Socket(congestion="warp")),
            "missing-feature",
            "the kernel lacks tcp_warp",
        ),
    ],
)
def test_a_failure_says_which_where_and_why(measure, step, kind, message):
    failure = measure(Cable(), HELLO, step).failure
    assert (failure.kind, failure.skippable) == (kind, kind == "missing-feature")
    assert message in failure.message


def test_a_feature_that_both_lack_is_a_skip_that_names_it(here, stock):
    scenario = """
        from lab import *

        def check(lab, *steps):
            hello = Requests(client="client", server="server")
            lab.check(Cable(delay="5ms"), hello, *steps, given=Finishes(), keeps=Latency(), trials=5)

        def test_plain(lab):
            check(lab)

        def test_new(lab):
            check(lab, LoadModule("warp_drive"))
    """
    gate = ("gate", here.write("test_it.py", scenario), "--baseline", stock, "--candidate", stock)
    outcome = here.tcplab(*gate, "--junit", "junit.xml")
    assert outcome.code == 0, outcome
    assert "SKIPPED it::new" in outcome.text
    assert "1 of 2 scenarios, in virtual time, with 1 skipped" in outcome.text
    assert (
        '<skipped message="on the baseline, the kernel lacks warp_drive'
        in (here.path / "junit.xml").read_text()
    )
    (report,) = here.path.glob("results/*/report.html")
    assert "it::new, which was skipped" in report.read_text()
    alone = here.tcplab(*gate, "-k", "new")
    assert (alone.code, "every scenario was skipped" in alone.text) == (3, True), alone


def test_a_module_that_is_still_starting_is_waited_for(trial):
    """The first connection asks for kTLS, and the others come while the module starts."""
    ends = {"client": "client", "server": "server", "tls": True}
    flows = trial(Cable(), *(Requests(**ends, at=f"{n * 100}us", name=f"r{n}") for n in range(12))).flows
    assert [flow.error for flow in flows] == [None] * 12
