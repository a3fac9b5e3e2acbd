"""Cache entries that carry their files' checksums, so that a damaged one is made again and never used."""

import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from lab import cache
from lab.errors import LabError

_SEAL = "seal.json"


def entry(kind: str, name: str, fill: Callable[[Path], None], *, say: Callable[[str], None]) -> Path:
    """As `cache.entry`, but the folder holds exactly what `fill` wrote."""

    def fill_and_seal(draft: Path) -> None:
        fill(draft)
        (draft / _SEAL).write_bytes(listing(draft))

    path = cache.folder(kind) / name
    try:
        with cache.locked(kind, f"{name}.seal"):
            if os.path.lexists(path) and not is_whole(path):
                say(f"the cache entry {path} is damaged, and is made again")
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                else:
                    path.unlink()
            return cache.entry(kind, name, fill_and_seal)
    except OSError as error:
        raise cannot_write(error) from None


def cannot_write(error: OSError) -> LabError:
    return LabError(
        f"cannot write to the cache at {cache.root()}: {error.strerror}. "
        "Make room there, or set XDG_CACHE_HOME to another folder."
    )


def is_whole(folder: Path) -> bool:
    try:
        return (folder / _SEAL).read_bytes() == listing(folder)
    except OSError:
        return False


def listing(folder: Path) -> bytes:
    """Every file's name and checksum. Equal folders give equal bytes."""
    checksums = {
        str(path.relative_to(folder)): cache.file_sha256(path)
        if path.is_file() and not path.is_symlink()
        else "not a file"
        for path in folder.rglob("*")
        if path != folder / _SEAL and (path.is_symlink() or not path.is_dir())
    }
    return json.dumps(checksums, indent=0, sort_keys=True).encode()
