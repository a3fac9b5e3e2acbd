"""Benchmarks drive the real command, as a user does."""

import json
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab import process

TCPLAB = Path(sys.executable).with_name("tcplab")


@dataclass(frozen=True)
class Answer:
    exit_code: int
    document: dict[str, Any]
    seconds: float


def tcplab(*arguments: object, env: dict[str, str] | None = None) -> Answer:
    started = time.monotonic()
    argv: list[str | Path] = [TCPLAB, *map(str, arguments), "--json"]
    done = process.run(argv, timeout_s=7200, env=env, check=False)
    if not done.stdout:
        raise process.CommandError(argv, f"exited with {done.returncode}", done.stderr)
    return Answer(done.returncode, json.loads(done.stdout), time.monotonic() - started)
