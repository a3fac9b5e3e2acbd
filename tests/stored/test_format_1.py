"""A run as the first release stored it."""

from pathlib import Path

import pytest

from lab.errors import InputError
from lab.results.folder import RunFolder

RESULTS = Path(__file__).with_name("format-1")
[RUN] = RESULTS.iterdir()


def test_it_opens_in_report(here):
    done = here.tcplab("report", RUN, "-o", "gate.html", "-o", "gate.md", "--json")

    assert (done.code, done.json["verdict"]) == (0, "regression")
    page = (here.path / "gate.html").read_text()
    for shown in ("sack-off", "-54.8%", "Congestion window", "Time-sequence", "TcpExtTCPSackShifted"):
        assert shown in page
    assert "is not shown" not in page
    assert "85.5 Mbit/s | 38.69 Mbit/s | -54.8%" in (here.path / "gate.md").read_text()


def test_it_opens_in_history(here):
    done = here.tcplab("history", "--results", RESULTS, "--json", "--html", "trends.html")

    assert (done.code, done.json["warnings"]) == (0, [])
    values = {series["metric"]: series["points"][0]["value"] for series in done.json["series"]}
    assert values == pytest.approx({"goodput": 38.69e6, "p50 latency": 2.043e-3}, rel=1e-3)
    assert "38.69 Mbit/s" in (here.path / "trends.html").read_text()


def test_it_opens_in_diagnose(here):
    done = here.tcplab("diagnose", RUN, "--json")

    assert (done.code, [finding["signature"] for finding in done.json["findings"]]) == (0, ["sack-off"])
    assert (done.json["files"][0]["facts"]["trials"], done.json["files"][0]["warnings"]) == (32, [])


def test_a_trial_that_unpacks_beyond_the_limit_is_refused(monkeypatch):
    folder = RunFolder.open(RUN)
    monkeypatch.setattr("lab.results.folder.LARGEST_DOCUMENT_BYTES", 2000)
    with pytest.raises(InputError, match="which no run stores"):
        list(folder.blocks("download::fills_a_slow_link", "candidate"))


def test_its_plans_and_trials_give_the_values_in_its_verdict():
    folder = RunFolder.open(RUN)
    assert len(folder.verdict().scenarios) == 2
    for judged in folder.verdict().scenarios:
        for arm in folder.scenario(judged.id).arms:
            trials = [trial for block in folder.blocks(judged.id, arm.name) for trial in block.trials]
            [metric] = arm.plan.keeps
            assert [metric.measure(trial) for trial in trials] == getattr(judged.metrics[0], arm.name)
