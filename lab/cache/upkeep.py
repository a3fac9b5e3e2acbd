"""Listing and pruning the cache."""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec

from lab import cache
from lab.errors import LabError

_LEFTOVERS = (".draft", ".discarded")  # of a process that was killed


class Entry(msgspec.Struct, frozen=True):
    kind: str
    path: str
    bytes: int
    last_used: datetime


def entries() -> list[Entry]:
    """The least recently used first."""
    found = []
    for kind in _kinds():
        for path in kind.iterdir():
            if not path.name.startswith(".") or path.name.endswith(_LEFTOVERS):
                with contextlib.suppress(FileNotFoundError):  # a gate may be at work
                    last_used = datetime.fromtimestamp(path.lstat().st_mtime, UTC)
                    found.append(Entry(kind.name, str(path), _disk_bytes(path), last_used))
    return sorted(found, key=lambda entry: entry.last_used)


def surplus(present: Sequence[Entry], *, older_than: timedelta | None, most_bytes: int | None) -> list[Entry]:
    """What is too old, and then the least recently used until the rest fits."""
    now, left_bytes, chosen = datetime.now(UTC), sum(entry.bytes for entry in present), []
    for entry in present:
        too_old = older_than is not None and now - entry.last_used >= older_than
        too_much = most_bytes is not None and left_bytes > most_bytes
        if too_old or too_much or entry.path.endswith(_LEFTOVERS):
            chosen.append(entry)
            left_bytes -= entry.bytes
    return chosen


def prune(choose: Callable[[list[Entry]], list[Entry]], say: Callable[[str], None]) -> list[Entry]:
    """Remove the chosen entries, once no other tcplab is using the cache."""
    if not cache.root().is_dir():
        return []
    try:
        with _alone(say):
            chosen = choose(entries())
            for entry in chosen:
                cache.discard(Path(entry.path))
            for lock in (lock for kind in _kinds() for lock in kind.glob(".*.lock")):
                lock.unlink()
    except OSError as error:
        raise LabError(f"cannot prune {error.filename}: {error.strerror}") from None
    return chosen


@contextlib.contextmanager
def _alone(say: Callable[[str], None]) -> Iterator[None]:
    with (cache.root() / cache.IN_USE).open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say("waiting until no other tcplab is using the cache")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _kinds() -> list[Path]:
    """A link to a folder elsewhere is the user's own, and is left alone."""
    return [path for path in cache.root().glob("*") if path.is_dir() and not path.is_symlink()]


def _disk_bytes(path: Path) -> int:
    inside = [] if path.is_symlink() else os.walk(path)
    paths = [path, *(Path(parent, name) for parent, _, names in inside for name in names)]
    return sum(each.lstat().st_blocks * 512 for each in paths)
