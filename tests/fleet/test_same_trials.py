"""Whole runs on workers, against the same run on one machine."""

import json
import signal
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.guest

SCENARIO = """
    from lab import *

    def test_transfer(lab):
        transfer = Bulk(sender="server", receiver="client", size="300KB")
        lab.check(Bottleneck(), transfer, given=Finishes(), keeps=Goodput(), never=SackOff)
"""


def trials(run):
    return {path.relative_to(run): path.read_bytes() for path in Path(run).glob("scenarios/*/*/trial-*")}


def judged(verdict):
    """The command that reruns a scenario names each test's own folder."""
    return [scenario | {"rerun": ""} for scenario in verdict["scenarios"]]


def only_run(here):
    (run,) = here.path.glob("results/*-*-*")
    return run


@pytest.fixture
def gate(here, stock):
    """Four blocks. The candidate has SACK off, so a false pass would show."""
    scenario, settings = here.write("test_it.py", SCENARIO), here.write("off.conf", "net.ipv4.tcp_sack=0")
    sides = f"--baseline={stock}", f"--candidate={stock}", f"--candidate-sysctl={settings}"
    return scenario, *sides, "--trials=16", "--watchdog=60"


@pytest.fixture(scope="module")
def measured():
    return {}


@pytest.fixture
def alone(here, gate, measured):
    if not measured:
        outcome = here.tcplab("gate", *gate, "--no-cache", "--json", "--results=alone")
        assert outcome.code == 1, outcome
        measured.update(trials=trials(outcome.json["run"]), scenarios=judged(outcome.json))
        assert len(set(measured["trials"].values())) >= 32
    return measured


def wait_for_a_trial(here, child):
    while not any(here.path.glob("results/*/scenarios/*/*/trial-*")):
        assert child.poll() is None, here.finish(child)
        time.sleep(0.01)


def test_two_workers_under_xdists_options_give_one_run_with_the_same_trials(here, gate, alone, one, two):
    workers = "--tx", f"1*{one.worker()}", "--tx", f"1*{two.worker()}"
    outcome = here.run("pytest", *gate, "--no-cache", "--dist=load", *workers)
    assert (outcome.code, "1 failed" in outcome.out, "warning" in outcome.text) == (1, True, False), outcome
    assert trials(only_run(here)) == alone["trials"]
    assert judged(json.loads((only_run(here) / "verdict.json").read_text())) == alone["scenarios"]
    for machine in one, two:
        assert any(machine.folder.glob(".cache/tcplab/snapshots/*/*")), f"{machine.name} booted nothing"


def test_a_worker_killed_midway_changes_no_trial(here, gate, alone, one, two):
    workers = f"--worker={one.worker()}", f"--worker={two.worker()}"
    with here.start("tcplab", "gate", *gate, *workers, "--jobs=1", "--no-cache", "--json") as child:
        wait_for_a_trial(here, child)
        one.signal_sessions(signal.SIGKILL)
        outcome = here.finish(child)
    assert outcome.code == 1, outcome
    assert "going on without the worker one: the connection ended" in outcome.text
    assert trials(outcome.json["run"]) == alone["trials"]
    assert judged(outcome.json) == alone["scenarios"]


def test_losing_the_last_worker_is_exit_4_and_keeps_the_finished_trials(here, stock, one):
    run = "run", here.write("test_it.py", SCENARIO), f"--target={stock}", "--trials=200", "--no-cache"
    with here.start("tcplab", *run, f"--worker={one.worker()}", "--jobs=1", "--json") as child:
        wait_for_a_trial(here, child)
        one.signal_sessions(signal.SIGKILL)
        outcome = here.finish(child)
    assert (outcome.code, outcome.json["verdict"]) == (4, "error"), outcome
    assert "no worker is left" in outcome.text
    assert trials(only_run(here))


def test_a_killed_home_leaves_nothing_running_on_its_worker(here, stock, two):
    run = "run", here.write("test_it.py", SCENARIO), f"--target={stock}", "--trials=200", "--no-cache"
    with here.start("tcplab", *run, f"--worker={two.worker()}", "--jobs=1") as child:
        wait_for_a_trial(here, child)
        running = [Path(f"/proc/{pid}/exe") for pid in two.sessions()]
    assert len(running) >= 2
    deadline = time.monotonic() + 120
    while any(program.exists() for program in running):
        assert time.monotonic() < deadline
        time.sleep(0.05)
