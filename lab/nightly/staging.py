"""A candidate's files are copied before the gate, so that what is promoted is what was tested.

A build may overwrite `latest.qcow2` at any time, and delete it tomorrow.
"""

import re
import shutil
from pathlib import Path

from lab import cache, process
from lab.errors import InputError

IMAGES = "images"
STAGED_NAME = re.compile(r"[0-9a-f]{32}")
_NAMED = re.compile(r"(apt|fault):.*|ami-[0-9a-f]+")
_PROMOTABLE = "Promote a disk image in one file, .deb or .rpm files, an AMI id or apt:PACKAGE."


def stage(state: Path, candidate: str) -> str:
    """The target to gate in place of `candidate`. The same bytes give the same target."""
    if _NAMED.fullmatch(candidate):
        return candidate
    files = [Path(candidate)] if Path(candidate).exists() else [Path(p.strip()) for p in candidate.split(",")]
    for file in files:
        if why := _not_whole(file):
            raise InputError(f"cannot promote {file}: {why}. {_PROMOTABLE}")
    names = [file.name.replace(",", "_") for file in files]
    if len(set(names)) < len(names):
        raise InputError(f"cannot promote {candidate}: two of its files have the same name")
    draft = state / IMAGES / ".draft"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        for file, name in zip(files, names, strict=True):
            before = _version(file)
            process.run(["cp", "--reflink=auto", "--sparse=always", "--", file, draft / name], timeout_s=7200)
            if _version(file) != before:
                raise InputError(f"{file} changed while it was copied. Try again once it is finished.")
        folder = draft.with_name(cache.key(*names, *(cache.file_sha256(draft / name) for name in names)))
        if not folder.is_dir():
            process.run(["sync", "--", *draft.iterdir()], timeout_s=7200)
            draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    folder.touch()  # for retention
    return ",".join(str(folder / name) for name in names)


def _version(file: Path) -> tuple[int, ...]:
    status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _not_whole(file: Path) -> str | None:
    """Why a copy of this file would not be the whole target."""
    if not file.is_file():
        return "it is not a plain file" if file.exists() else "there is no such file"
    with file.open("rb") as stream:
        head = stream.read(1024)
    if head[0x202:0x206] == b"HdrS":
        return "a bare kernel's modules lie elsewhere"
    if head.startswith(b"QFI\xfb") and any(head[8:16]):
        return "it rests on a backing file, which `qemu-img convert` would merge"
    if head.startswith(b"# Disk DescriptorFile"):
        return "its data lies in other files, which `qemu-img convert` would merge"
    return None
