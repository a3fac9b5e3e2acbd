"""The cache under $XDG_CACHE_HOME/tcplab. An entry is a folder that is either whole or absent."""

import contextlib
import errno
import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from lab.cache import seal
from lab.errors import LabError

IN_USE = ".in-use"  # every process that uses the cache shares a lock on this, which pruning takes alone

_UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)
_claims: dict[Path, IO[str]] = {}


def root() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (base if base.is_absolute() else Path.home() / ".cache") / "tcplab"


def folder(kind: str) -> Path:
    path = root() / kind
    try:
        path.mkdir(parents=True, exist_ok=True)
        if path.parent not in _claims:
            _claims[path.parent] = (path.parent / IN_USE).open("a")
        fcntl.flock(_claims[path.parent], fcntl.LOCK_SH)
    except OSError as error:
        raise LabError(
            f"cannot create the cache at {path}: {error.strerror}. Set XDG_CACHE_HOME to a writable folder."
        ) from None
    return path


def key(*parts: str | bytes) -> str:
    """A name for content. Each part is hashed apart, so moving a boundary changes the name."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return digest.hexdigest()[:32]


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextlib.contextmanager
def locked(kind: str, name: str) -> Iterator[None]:
    """Exclude other threads and processes. The kernel drops the lock if its holder dies."""
    with (folder(kind) / f".{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def mark_used(path: Path) -> None:
    """Pruning goes by the time of an entry's last use."""
    with contextlib.suppress(OSError):
        os.utime(path)


def entry(kind: str, name: str, fill: Callable[[Path], None], *, sealed: bool = True) -> Path:
    """Return an entry, first making it if need be: `fill` gets an empty folder to write into.

    One that has been damaged is made again. Without `sealed`, the caller checks what it reads.
    """
    path = folder(kind) / name
    try:
        with locked(kind, name):
            if not path.is_dir() or (sealed and not seal.is_intact(path)):
                _make(path, fill, sealed=sealed)
            mark_used(path)
    except OSError as error:
        if error.errno not in _UNWRITABLE:
            raise
        raise LabError(
            f"cannot write to the cache at {path.parent}: {error.strerror}. "
            "`tcplab cache prune` makes room, and XDG_CACHE_HOME moves it."
        ) from None
    return path


def discard(path: Path) -> None:
    """Renamed first, so that an interruption cannot leave a part of it in its place."""
    doomed = path.with_name(f".{path.name}.discarded")
    shutil.rmtree(doomed, ignore_errors=True)
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path.rename(doomed), ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _make(path: Path, fill: Callable[[Path], None], *, sealed: bool) -> None:
    draft = path.with_name(f".{path.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        fill(draft)
        if sealed:
            seal.affix(draft)
        discard(path)
        draft.rename(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
