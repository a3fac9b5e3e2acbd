import json
import os
import re
import sys
from pathlib import Path

import pytest

PLAYBOOKS = Path(__file__).parents[2] / "playbooks"
TRANSFER = """
    from lab import *

    def test_transfer(lab):
        transfer = Bulk(sender="server", receiver="client", size="100KB")
        lab.check(Bottleneck(), transfer, given=Finishes(), keeps=Goodput(), never=SackOff)
"""


@pytest.fixture
def scenario(here):
    return str(here.path / here.write("test_transfer.py", TRANSFER))


@pytest.fixture(autouse=True)
def _our_programs_first(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")


@pytest.fixture
def play(here, monkeypatch):
    """Runs a playbook on this machine. The outcome has `changed`, the number of tasks that changed it."""
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    monkeypatch.setenv("ANSIBLE_HOME", str(here.path / "ansible"))
    monkeypatch.setenv("ANSIBLE_PIPELINING", "1")

    def run(playbook, *options, **variables):
        variables = json.dumps({"ansible_python_interpreter": sys.executable, **variables}, default=str)
        local = "-i", "localhost,", "-c", "local"
        outcome = here.run("ansible-playbook", *local, "-e", variables, *options, PLAYBOOKS / playbook)
        outcome.changed = sum(map(int, re.findall(r"changed=(\d+)", outcome.out)))
        return outcome

    return run
