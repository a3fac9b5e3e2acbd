"""Fixtures for tcplab's own tests. Scenarios need none of them: the `lab` fixture comes with the package."""

import contextlib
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

    @contextlib.contextmanager
    def start(self, program, *arguments):
        argv, pipe = self.argv(program, *arguments), subprocess.PIPE
        with subprocess.Popen(argv, cwd=self.path, stdout=pipe, stderr=pipe, text=True) as child:
            try:
                yield child
            finally:
                child.kill()

    def finish(self, child):
        out, err = child.communicate(timeout=1500)
        return Outcome(child.returncode, out, err)

    def run(self, program, *arguments):
        with self.start(program, *arguments) as child:
            return self.finish(child)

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


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/tcplab"
