"""The five cases, from what the real ss, nstat and tcpdump wrote in the guest; see record_cases.py."""

import random

import pytest

EVERY_FILE = ("ss.txt", "nstat.txt", "tcpdump.pcap", "tcpdump.txt")
# The signature, and the files that each show it alone.
CASES = {
    "sack-off": ("sack-off", EVERY_FILE),
    "mesh-backlog": ("options-lost", ("ss.txt", "tcpdump.pcap", "tcpdump.txt")),
    "tcp-fragment": ("retransmit-stall", ("ss.txt", "nstat.txt")),
    "splice-stall": ("push-stall", ("ss.txt", "tcpdump.pcap", "tcpdump.txt")),
    "enobufs-collapse": ("cwnd-collapse", ("ss.txt",)),
}
ALSO_TRUE = {
    ("sack-off", "broken"): {"bottleneck-drops"},
    ("mesh-backlog", "broken"): {"listen-overflow"},
    ("enobufs-collapse", "cured"): {"window-limited"},  # the scenario caps the receiver's buffer
}


@pytest.mark.parametrize("case", CASES)
def test_the_broken_arm_shows_its_signature_and_the_cured_arm_does_not(case, recorded, diagnose, found):
    signature, enough = CASES[case]
    broken, cured = ([recorded(case, arm, name) for name in EVERY_FILE] for arm in ("broken", "cured"))
    findings = {finding.signature: finding for finding in diagnose(*broken).findings}
    assert findings.keys() == {signature} | ALSO_TRUE.get((case, "broken"), set())
    assert (findings[signature].confidence, findings[signature].reproduce) == (
        "high",
        f"tcplab reproduce {case}",
    )
    assert found(*cured).keys() == ALSO_TRUE.get((case, "cured"), set())
    for name, bad, good in zip(EVERY_FILE, broken, cured, strict=True):
        assert (signature in found(bad), signature in found(good)) == (name in enough, False), name


def test_a_capture_that_ends_at_a_hole_cannot_decide(recorded, diagnose):
    question = diagnose(recorded("tcp-fragment", "broken", "tcpdump.pcap")).undecided[0]
    assert question.signature == "retransmit-stall"
    assert "ss -tinom" in question.collect


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("arm", "expected"), [("broken", {"push-stall"}), ("cured", set())])
def test_a_tenth_of_a_capture_or_a_dozen_lines_of_it(arm, expected, seed, recorded, diagnose, found):
    lines, chance = (
        recorded("splice-stall", arm, "tcpdump.txt").splitlines(keepends=True),
        random.Random(seed),
    )
    outcome = diagnose(b"".join(line for line in lines if chance.random() < 0.1))
    assert {finding.signature for finding in outcome.findings} == expected
    assert "gaps" in outcome.files[0].warnings[0]
    start = chance.randrange(len(lines) - 12)
    assert found(b"".join(lines[start : start + 12])).keys() == expected
