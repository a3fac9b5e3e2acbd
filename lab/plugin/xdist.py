"""pytest-xdist's options, as the workers of a run."""

import pytest

from lab.errors import InputError


def take_workers(config: pytest.Config) -> tuple[str, ...]:
    if getattr(config.option, "dist", "no") != "no":
        raise InputError("scenarios cannot be spread by pytest-xdist. --jobs runs guests side by side.")
    return ()
