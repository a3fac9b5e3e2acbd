"""A checksum of each file of an entry. A damaged kernel or snapshot would otherwise pass for a regression."""

import json
import os
import zlib
from pathlib import Path

_SEAL = ".seal"
_CHUNK_BYTES = 1 << 20

# What this process has read already, by path, size and time of change: a snapshot is used for every block.
_checksums: dict[tuple[Path, int, int], int] = {}


def affix(entry: Path) -> None:
    files = (Path(parent, name) for parent, _, names in os.walk(entry) for name in names)
    listing = {str(file.relative_to(entry)): _checksum(file) for file in files if not file.is_symlink()}
    (entry / _SEAL).write_text(json.dumps(listing))


def is_intact(entry: Path) -> bool:
    try:
        listing = dict(json.loads((entry / _SEAL).read_bytes()))
        return all(_checksum(entry / name) == checksum for name, checksum in listing.items())
    except (OSError, ValueError, TypeError):
        return False


def _checksum(path: Path) -> int:
    status = path.stat()
    state = (path, status.st_size, status.st_ctime_ns)
    if state not in _checksums:
        checksum = 0
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                checksum = zlib.crc32(chunk, checksum)
        _checksums[state] = checksum
    return _checksums[state]
