import shutil

import pytest


class Programs:
    """A folder to be the whole of PATH."""

    def __init__(self, path):
        self.path = path
        path.mkdir()

    def keep(self, *names):
        for name in names:
            (self.path / name).symlink_to(shutil.which(name))

    def fake(self, name, script=""):
        (self.path / name).unlink(missing_ok=True)  # never write through a link to the real one
        (self.path / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.path / name).chmod(0o755)

    def remove(self, *names):
        for name in names:
            (self.path / name).unlink()


@pytest.fixture
def programs(tmp_path):
    return Programs(tmp_path / "bin")
