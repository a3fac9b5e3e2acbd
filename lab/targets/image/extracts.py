"""What was copied from an image, kept in the cache under its own digest.

An image is read afresh for each run, which takes less time than hashing it would. `SOURCE@DIGEST` names the
extract, and so keeps working after a nightly build has replaced the file or the AMI is gone.
"""

import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

import msgspec

from lab import cache
from lab.errors import InputError
from lab.targets import sealed
from lab.targets.disk.span import Span, Unreadable
from lab.targets.image import reader, setup
from lab.targets.target import Target
from lab.targets.unpacking import from_unpacked

CACHE_KIND = "images"
_Opener = Callable[[], AbstractContextManager[Span]]


def from_disk(
    open_disk: _Opener, *, source: str, spec: str, digest: str | None, say: Callable[[str], None]
) -> Target:
    """`source` is an absolute path or an AMI id."""
    name = spec.removesuffix(f"@{digest}")
    if digest is None or not sealed.is_whole(cache.folder(CACHE_KIND) / digest):
        say(f"reading {name}")
        try:
            fresh = _extract(open_disk, source=source, name=name, say=say)
        except Unreadable as problem:
            raise InputError(f"{name} {problem}") from None
        if digest not in (None, fresh):
            raise InputError(
                f"{name} is no longer the image that ran, and the cache has no whole copy of what was "
                f"read from it. Its digest is {fresh}, not {digest}."
            )
        digest = fresh
    return load(cache.folder(CACHE_KIND) / digest, spec=spec, name=name, pinned=f"{source}@{digest}")


def _extract(open_disk: _Opener, *, source: str, name: str, say: Callable[[str], None]) -> str:
    key = cache.key(source)
    scratch = cache.folder(CACHE_KIND) / f".{key}.draft"
    with cache.locked(CACHE_KIND, key), open_disk() as disk:
        shutil.rmtree(scratch, ignore_errors=True)  # of a run that was killed
        try:
            reader.extract(disk, scratch, name=name)
            load(scratch, spec=name, name=name, pinned=source)
            digest = cache.key(sealed.listing(scratch))

            def fill(draft: Path) -> None:
                scratch.replace(draft)

            sealed.entry(CACHE_KIND, digest, fill, say=say)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    return digest


def load(folder: Path, *, spec: str, name: str, pinned: str) -> Target:
    found = msgspec.json.decode((folder / setup.FILE).read_bytes(), type=setup.ImageSetup)
    disabled = {module: f"{name}:{origin}" for module, origin in found.module_rules.disabled.items()}
    return replace(
        from_unpacked(folder, spec=spec, pinned=pinned, rules=replace(found.module_rules, disabled=disabled)),
        cmdline=found.cmdline,
        sysctls=tuple(replace(each, origin=f"{name}:{each.origin}") for each in found.sysctls),
        boot_settings=tuple(replace(each, origin=f"{name}:{each.origin}") for each in found.boot_settings),
        warnings=found.warnings,
    )
