"""The known regressions, on real kernels. Debian's older ones are left to benchmarks/reproductions.py."""

from statistics import median

import pytest

from lab.results.folder import RunFolder

pytestmark = pytest.mark.guest

FAULTS = {
    "tcp-fragment": "retransmit-stall",
    "splice-stall": "push-stall",
    "enobufs-collapse": "cwnd-collapse",
}


class Case:
    def __init__(self, here, name):
        outcome = here.tcplab("reproduce", name, "--json")
        assert (outcome.code, outcome.json["reproduced"]) == (0, True), outcome
        self.broken, self.cured = outcome.json["broken"], outcome.json["cured"]
        self.arms = {arm["name"]: arm for arm in (self.broken, self.cured, *outcome.json["others"])}
        self.folder = RunFolder.open(here.path / outcome.json["run"])
        assert {name: arm["surprises"] for name, arm in self.arms.items() if arm["surprises"]} == {}
        assert self.cured["findings"] == []
        assert outcome.json["separated_by"]

    def typical(self, arm, metric=0):
        return median(self.arms[arm]["metrics"][metric]["candidate"])

    def evidence(self, arm, signature):
        return next(f["evidence"] for f in self.arms[arm]["findings"] if f["signature"] == signature)


def test_sack_off(here):
    case = Case(here, "sack-off")
    assert case.typical("reads, SACK on") > 5 * case.typical("reads, SACK off")
    assert case.typical("3 clients read, SACK on") > 5 * case.typical("3 clients read, SACK off")
    assert case.typical("writes, SACK off") == pytest.approx(case.typical("writes, SACK on"), rel=0.01)
    assert case.typical("reads, SACK off, window capped") == pytest.approx(
        case.typical("reads, SACK on"), rel=0.02
    )
    assert case.typical("reads, SACK off", 1) > 1.3 * case.typical("reads, SACK on", 1)
    assert case.evidence("reads, SACK off", "sack-off")["hosts"] == ["client"]


def test_mesh_backlog(here):
    case = Case(here, "mesh-backlog")
    modes, lost = case.evidence("backlog 5", "bimodal"), case.evidence("backlog 5", "options-lost")
    slow, *fast = (mode["center"] for mode in modes["modes"])  # any rebuild can split the fast one
    assert 1.5 * slow < min(fast) <= max(fast) < 1.1 * min(fast)
    assert len(modes["slow_seeds"]) == lost["trials_hit"]
    assert "without SACK" in modes["separated_by"][0]
    assert [line.rpartition(" ")[2] for line in lost["handshake"]] == ["mss,sack,wscale", "mss"]


@pytest.mark.build
def test_tcp_fragment(here):
    case = Case(here, "tcp-fragment")
    stall = case.evidence("one upload", "retransmit-stall")
    assert case.typical("one upload") > 900 > 0.1 > case.typical("one upload, with the fix")
    assert (stall["backoff"], stall["retransmissions_captured"]) == (15, 0)
    assert stall["TcpExtTCPWqueueTooBig"] > 0
    assert stall["queued_bytes"] > 2 * stall["sndbuf_bytes"]
    assert case.evidence("the peer sends FIN", "retransmit-stall")["state"] == "CLOSE-WAIT"
    assert case.typical("the peer sends FIN, with the fix", 2) >= 15
    assert case.evidence("50 uploads, one loss", "retransmit-stall")["sockets_stalled"] == 1
    (block,) = case.folder.blocks("tcp-fragment", "one upload")
    assert {flow.error for trial in block.trials for flow in trial.flows} == {"ETIMEDOUT"}


@pytest.mark.build
def test_splice_stall(here):
    case = Case(here, "splice-stall")
    assert case.typical("send(), MTU 65536") > 100 * case.typical("splice(), MTU 63540")
    assert case.typical("splice(), MTU 63540", 1) == pytest.approx(0.04, abs=0.01)
    assert case.evidence("through HAProxy", "push-stall")["socket"].startswith("server")


@pytest.mark.build
def test_enobufs_collapse(here):
    case = Case(here, "enobufs-collapse")
    assert case.evidence("cwnd = 1", "cwnd-collapse")["retransmits"] == 0
    assert case.typical("cwnd - 1, their workaround") > 1.1 * case.typical("cwnd = 1")
    assert case.typical("next connection, no TCP metrics") > 2 * case.typical(
        "next connection, TCP metrics kept"
    )


@pytest.mark.build
@pytest.mark.parametrize("fault", FAULTS)
def test_the_gate_names_each_fault_and_no_other(here, fault):
    selection = "-k", " or ".join(FAULTS), "--no-explain", "--json"
    worse = here.tcplab("gate", "--baseline", "fault:none", "--candidate", f"fault:{fault}", *selection)
    named = {finding["signature"] for scenario in worse.json["scenarios"] for finding in scenario["findings"]}
    assert (worse.code, named & {*FAULTS.values()}) == (1, {FAULTS[fault]}), worse
    if fault != "enobufs-collapse":
        better = here.tcplab("gate", "--baseline", f"fault:{fault}", "--candidate", "fault:none", "-k", fault)
        assert better.code == 0, better


def test_the_scenarios_of_debians_regressions_pass_on_a_kernel_with_their_fixes(here, stock):
    cases = "advertised_mss or connlimit or dupacks or hfsc_stall or sockmap or stale_timestamp"
    outcome = here.tcplab("run", "--target", stock, "-k", cases, "--json")
    assert outcome.code == 0, outcome
    assert [(each["verdict"], each["unfinished"]) for each in outcome.json["scenarios"]] == [("pass", 0)] * 6


@pytest.mark.build
def test_a_reproduction_by_a_gate_tells_a_broken_kernel_from_a_cured_one(here):
    case = """
        import pytest
        from lab import *

        def spliced(lab):
            end = Socket(method="splice")
            response = Requests(client="client", server="server", response="10KB", answering=end)
            lab.check(Cable(delay="1ms"), response, given=Counted("TcpPassiveOpens"), keeps=Latency())

        @pytest.mark.reproduction("mine")
        def test_mine(lab):
            lab.reproduce_gate(spliced, broken="fault:splice-stall", cured="fault:none")
    """
    outcome = here.tcplab("reproduce", "mine", here.write("test_mine.py", case))
    assert outcome.code == 0, outcome
    assert "why the gate fails it: p" in outcome.text
    (summary,) = here.path.glob("results/*/summary.md")
    assert "fails a gate that has" in summary.read_text()


def test_the_suites_port_ranges_raise_no_alarm_on_a_target_alone(here, stock):
    outcome = here.tcplab("run", "--target", stock, "-k", "churn or (clients_share and ipv4)", "--json")
    assert (outcome.code, len(outcome.json["scenarios"])) == (0, 3), outcome
