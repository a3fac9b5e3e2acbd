"""In real time, the whole built-in suite leaves out what was written for virtual time, and says so."""

import pytest

from lab.analysis.judge.policy import Policy
from lab.analysis.judge.scenario import excused
from lab.analysis.judge.verdicts import ScenarioVerdict
from lab.plugin.collector import built_in_scenarios

LIST = """
import json, sys
from pathlib import Path
from lab.cli.collect import collect
from lab.run.options import Request
backend, keyword, *paths = sys.argv[1:]
found = collect(Request(command="run", backend=backend), [*map(Path, paths)], keyword).scenarios()
print(json.dumps({each.id: each.reasons[0] if getattr(each, "skipped", False) else "" for each in found}))
"""
OLD, COST = "extremes::an_old_connection", "cost::request"


def skips(here, *arguments):
    return here.run("python", "-c", LIST, *arguments).json


def test_the_whole_suite_skips_instructions_and_long_waits(here):
    found = skips(here, "ssh", "")
    assert "instructions" in found[COST] and "41min" in found[OLD]
    assert found["extremes::satellite"] == ""
    assert sum(map(bool, found.values())) < len(found) / 3


@pytest.mark.parametrize(
    "arguments",
    [("virtual", ""), ("ssh", "extremes"), ("ssh", "", built_in_scenarios() / "test_extremes.py")],
)
def test_virtual_time_and_a_choice_skip_nothing(here, arguments):
    found = skips(here, *arguments)
    assert OLD in found and not any(found.values())


@pytest.mark.parametrize("skipped", [True, False])
def test_only_such_a_skip_has_no_say_in_the_verdict(skipped):
    declared = ScenarioVerdict(id="a::b", verdict="inconclusive", reasons=["skipped: why"], skipped=skipped)
    assert excused(declared, Policy()).counts is not skipped
