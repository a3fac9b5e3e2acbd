"""git, deaf to the user's settings and to the repository that the lab was started in."""

import os
import subprocess
from pathlib import Path

from lab import process


def git(*arguments: str | Path, cwd: Path, check: bool = True) -> subprocess.CompletedProcess[str]:
    """Run git in `cwd`. It finds the repository there, and none in a folder above."""
    # Hooks and `git rebase --exec` export GIT_DIR and its kin.
    unset = [f"--unset={name}" for name in os.environ if name.startswith("GIT_")]
    settings = [
        "GIT_CONFIG_GLOBAL=/dev/null",
        "GIT_CONFIG_NOSYSTEM=1",
        f"GIT_CEILING_DIRECTORIES={cwd.resolve().parent}",
    ]
    argv: process.Argv = ["env", *unset, *settings, process.require("git"), *arguments]
    return process.run(argv, cwd=cwd, timeout_s=1800, check=check)
