"""Whatever goes wrong ends promptly, with its cause and the right exit code, and never as a pass."""

import shutil
import time
from pathlib import Path

import pytest

from lab import targets

pytestmark = pytest.mark.guest

# Only the candidate has the marker setting, so only the candidate does the deed.
MARKER = "net.ipv4.tcp_fin_timeout = 7"
ONLY_ON_CANDIDATE = """
    from lab import *

    def test_deed(lab):
        script = 'read marker < /proc/sys/net/ipv4/tcp_fin_timeout; [ $marker != 7 ] || {{ {deed}; }}'
        deed = Program(host="host", command=["sh", "-c", script], include=["chrt"])
        lab.check(Loopback(), deed, given=Finishes(), never=SackOff)
"""
SPIN_FOREVER = 'echo -1 > /proc/sys/kernel/sched_rt_runtime_us; chrt -f 99 sh -c "while :; do :; done"'


def gate(here, baseline, candidate, *arguments):
    return here.tcplab("gate", "--baseline", baseline, "--candidate", candidate, "--json", *arguments)


def deed_by(here, stock, side, deed, *arguments):
    scenario = here.write("test_deed.py", ONLY_ON_CANDIDATE.format(deed=deed))
    return gate(here, stock, stock, scenario, f"--{side}-sysctl", here.write("m.conf", MARKER), *arguments)


def signatures(outcome):
    return [
        finding["signature"] for scenario in outcome.json["scenarios"] for finding in scenario["findings"]
    ]


@pytest.fixture
def bare_image(here, stock):
    return shutil.copy(targets.resolve(stock).kernel, here.path / "vmlinuz")


def test_a_panic_is_the_candidates_regression_and_the_baselines_error(here, stock):
    outcome = deed_by(here, stock, "candidate", "echo c > /proc/sysrq-trigger")
    assert (outcome.code, signatures(outcome)) == (1, ["panic"]), outcome
    assert "the kernel panicked: sysrq triggered crash" in outcome.text
    assert any("sysrq_handle_crash" in line for line in outcome.json["scenarios"][0]["console"])
    assert deed_by(here, stock, "baseline", "echo c > /proc/sysrq-trigger").code == 4


def test_a_guest_that_hangs_in_a_trial(here, stock):
    outcome = deed_by(
        here, stock, "candidate", f"echo spinning > /dev/console; {SPIN_FOREVER}", "--watchdog", 5
    )
    assert (outcome.code, signatures(outcome)) == (1, ["hang"]), outcome
    assert outcome.json["scenarios"][0]["console"][-1] == "spinning"


def test_a_kernel_that_does_not_boot(here, stock, bare_image):
    with Path(bare_image).open("r+b") as image:
        image.seek(2_000_000)
        image.write(bytes(500_000))
    started = time.monotonic()
    outcome = gate(here, stock, bare_image, "--watchdog", 8)
    assert outcome.code == 1, outcome
    assert set(signatures(outcome)) <= {"hang", "panic"}
    assert time.monotonic() - started < 90  # one failed boot, not one for each scenario


def test_a_warning_that_only_the_candidate_logs(here, stock):
    outcome = deed_by(here, stock, "candidate", "echo WARNING: CPU: 0 PID: 1 at net/ipv4/tcp.c:1 > /dev/kmsg")
    assert (outcome.code, signatures(outcome)) == (1, ["kernel-warning"]), outcome


def test_a_missing_module_fails_a_candidate_and_leaves_a_baseline_undecided(here, stock, small, bare_image):
    outcome = gate(here, stock, bare_image, small)
    assert (outcome.code, signatures(outcome)) == (1, ["missing-feature"]), outcome
    assert "lacks veth" in outcome.text
    assert "no modules were found" in outcome.text
    assert gate(here, bare_image, bare_image, small).code == 3


@pytest.mark.parametrize(
    "line", ["net.ipv4.tcp_sack = banana", "net.ipv4.tcp_sack =", "net.ipv4.tcp_congestion_control = warp"]
)
def test_a_value_that_the_kernel_rejects_is_bad_input(here, stock, small, line):
    outcome = gate(here, stock, stock, small, "--candidate-sysctl", here.write("bad.conf", f"# ok\n{line}\n"))
    assert (outcome.code, "bad.conf:2" in outcome.json["error"]) == (2, True), outcome


def test_scenarios_that_test_nothing_cannot_pass(here, stock):
    scenarios = """
        import pytest
        from lab import *

        TRANSFER = Bulk(sender="server", receiver="client", size="20KB")

        def test_never_drops(lab):
            lab.check(Bottleneck(), TRANSFER, given=Drops(), never=SackOff, trials=1)

        def test_undeliverable(lab):
            lab.check(Bottleneck(fast="200Gbit"), TRANSFER, given=Finishes(), never=SackOff, trials=1)

        def test_skipped(lab):
            pytest.skip("not today")

        @pytest.mark.xfail
        def test_expected_to_fail(lab):
            raise ValueError

        def test_forgot(lab):
            pass

        def test_raises(lab):
            raise ValueError("oh no")
    """
    here.write("test_empty.py", scenarios)
    outcome = here.tcplab("run", "test_empty.py", "--target", stock, "--json", "--junit", "junit.xml")
    reasons = {s["id"].partition("::")[2]: (s["verdict"], s["reasons"][0]) for s in outcome.json["scenarios"]}
    assert (outcome.code, reasons.pop("raises")[0]) == (4, "error"), outcome
    assert {verdict for verdict, _ in reasons.values()} == {"inconclusive"}
    assert "dropped 1 or more packets in 0 of 8 trials" in reasons["never_drops"][1]
    assert "cannot deliver" in reasons["undeliverable"][1]
    assert 'failures="6" skipped="0"' in (here.path / "junit.xml").read_text()

    here.write("policy.toml", '[[waive]]\nscenario = "*"\nreason = "why not"\nexpires = 2999-01-01\n')
    waived = here.run("pytest", "test_empty.py", "-k", "skipped", "--target", stock, "--policy=policy.toml")
    assert (waived.code, "1 failed" in waived.out, "nothing was measured" in waived.out) == (3, True, True), (
        waived
    )
