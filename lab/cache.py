"""The cache under $XDG_CACHE_HOME/tcplab. An entry is a folder that is either whole or absent."""

import contextlib
import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from lab.errors import LabError


def root() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (base if base.is_absolute() else Path.home() / ".cache") / "tcplab"


def folder(kind: str) -> Path:
    path = root() / kind
    try:
        path.mkdir(parents=True, exist_ok=True)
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


def entry(kind: str, name: str, fill: Callable[[Path], None]) -> Path:
    """Return an entry, first making it if need be: `fill` gets an empty folder to write into."""
    path = folder(kind) / name
    with locked(kind, name):
        if not path.is_dir():
            draft = path.with_name(f".{name}.draft")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            try:
                fill(draft)
                draft.rename(path)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return path
