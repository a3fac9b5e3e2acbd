"""pytest-xdist's options, as the workers of a run.

xdist's own scheduler would hand whole scenarios to separate sessions, and none of their judges would see the
suite. So its options are taken from it here, before it starts, and blocks of trials go to the same workers.
"""

import pytest

from lab.errors import InputError


def take_workers(config: pytest.Config) -> tuple[str, ...]:
    option = config.option
    if not hasattr(option, "tx"):
        return ()
    if option.dist == "each":
        raise InputError("--dist each would give the same trials on every worker. Use --dist load.")
    if getattr(option, "px", None):
        raise InputError("--px is not supported. Reach workers through ProxyJump in ssh's configuration.")
    workers = tuple(option.tx)
    option.dist, option.tx = "no", []
    return tuple(f"1*{worker}" for worker in workers) if option.numprocesses else workers
