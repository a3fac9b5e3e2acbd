"""Fixtures for tcplab's own tests. Scenarios need none of them: the `lab` fixture comes with the package."""

import json
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def text(self):
        """All that was printed, with line wrapping undone."""
        return " ".join((self.out + self.err).split())

    def __repr__(self):
        return f"exit {self.code}\n{self.out[-3000:]}\n{self.err[-5000:]}"


@dataclass
class Workplace:
    """A user's folder, outside the checkout."""

    path: Path

    def write(self, name, text):
        (self.path / name).write_text(textwrap.dedent(text))
        return name

    def argv(self, program, *arguments):
        return [str(Path(sys.executable).with_name(program)), *map(str, arguments)]

    def run(self, program, *arguments):
        argv = self.argv(program, *arguments)
        done = subprocess.run(argv, cwd=self.path, capture_output=True, text=True, timeout=1500, check=False)
        return Outcome(done.returncode, done.stdout, done.stderr)

    def tcplab(self, *arguments):
        return self.run("tcplab", *arguments)


@pytest.fixture
def here(tmp_path):
    return Workplace(tmp_path)


@pytest.fixture(scope="session")
def stock():
    """The distribution's own kernel. Tests that boot it never skip: without QEMU they fail."""
    from lab import targets

    return targets.distribution_kernel()
