import dataclasses
import functools
import threading
from pathlib import Path

import pytest

from lab import Finishes, Goodput, backends, make_plan, targets

SMALL_SCENARIO = """
    from lab import *

    def test_transfer(lab):
        transfer = Bulk(sender="server", receiver="client", size="200KB", sending=Socket(nodelay=True))
        lab.check(Bottleneck(), transfer, given=Finishes(), keeps=Goodput(), never=SackOff)
"""


@pytest.fixture
def small(here):
    return here.write("test_small.py", SMALL_SCENARIO)


@pytest.fixture(scope="session")
def virtual_backend():
    return backends.create(backends.Setup(watchdog_s=60), threading.Event())


@pytest.fixture(scope="session")
def measure(stock, virtual_backend):
    """Runs one block on a real guest, and returns it."""
    resolve = functools.cache(targets.resolve)

    def run(
        topology,
        *steps,
        kernel=stock,
        cmdline=(),
        sysctl_files=(),
        seeds=(1,),
        folder=Path(),
        netem=True,
        **options,
    ):
        plan = make_plan(topology, *steps, given=Finishes(), keeps=Goodput(), folder=folder, **options)
        target = dataclasses.replace(
            resolve(kernel, sysctl_files=tuple(sysctl_files)), cmdline=cmdline, uses_netem=netem
        )
        return virtual_backend.run(plan, target, seeds, lambda _: None)

    return run


@pytest.fixture(scope="session")
def trial(measure):
    """Runs one trial, on links that deliver what was asked."""

    def run(*arguments, **options):
        block = measure(*arguments, **options)
        assert block.failure is None
        assert [check.fault for check in block.links if check.fault] == []
        return block.trials[0]

    return run
