"""Kernels in .deb files. Only plain files are unpacked, so no link can lead out of the cache."""

import re
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from lab import cache, process
from lab.errors import InputError, LabError
from lab.targets import bzimage
from lab.targets.modules import MODULE_FILE, installed_modules
from lab.targets.target import Target

MAGIC = b"!<arch>\n"
CACHE_KIND = "packages"
_LIMIT_BYTES = 16 << 30
_LIMIT_MEMBERS = 200_000
_WANTED = re.compile(
    rf"boot/(vmlinuz|config)[^/]*|lib/modules/[^/]+/(vmlinuz|config|modules\.builtin|(.+/)?{MODULE_FILE.pattern})"
)


def from_debs(debs: Sequence[Path], *, spec: str, say: Callable[[str], None]) -> Target:
    for deb in debs:
        if not bzimage.read_head(deb).startswith(MAGIC):
            raise InputError(f"{deb} is not a .deb package")

    def fill(draft: Path) -> None:
        say(f"unpacking {', '.join(deb.name for deb in debs)}")
        unpack(debs, draft, spec=spec)

    entry = cache.entry(CACHE_KIND, cache.key(*map(cache.file_sha256, debs)), fill)
    return from_unpacked(entry, spec=spec, pinned=",".join(str(deb.resolve()) for deb in debs))


def unpack(debs: Sequence[Path], folder: Path, *, spec: str) -> None:
    """Put the kernel, config and modules of these packages in `folder`, and check that they are a target."""
    for deb in debs:
        field = process.run(["dpkg-deb", "--field", deb.resolve(), "Architecture"], timeout_s=60, check=False)
        if field.returncode != 0:
            raise _damaged(deb, field.stderr)
        require_amd64(str(deb), field.stdout.strip())
        _unpack_one(deb, folder)
    from_unpacked(folder, spec=spec, pinned=spec)


def require_amd64(name: str, architecture: str) -> None:
    if architecture not in ("amd64", "all"):
        raise InputError(f"{name} is a package for {architecture}. Only x86-64 (amd64) is supported.")


def from_unpacked(folder: Path, *, spec: str, pinned: str) -> Target:
    files = sorted([*folder.glob("boot/vmlinuz*"), *folder.glob("lib/modules/*/vmlinuz")])
    images = {cache.file_sha256(file): file for file in files if file.is_file()}
    if not images:
        raise InputError(
            f"{spec} holds no kernel. For a metapackage, write apt:NAME. Where the image and its "
            "modules are packaged apart, give both: IMAGE.deb,MODULES.deb"
        )
    if len(images) > 1:
        raise InputError(f"{spec} holds several kernels: {', '.join(f.name for f in files)}. Give one.")
    [(sha256, image)] = images.items()
    release = bzimage.release_of(image, name=f"{image.name} in {spec}")
    if others := sorted({other.name for other in folder.glob("lib/modules/*")} - {release}):
        raise InputError(f"the kernel in {spec} is {release}, but its modules belong to {', '.join(others)}")
    modules = folder / "lib/modules" / release
    configs = (folder / f"boot/config-{release}", modules / "config")
    return Target(
        spec=spec,
        pinned=pinned,
        kernel=image,
        release=release,
        sha256=sha256,
        modules=installed_modules(modules, release=release, place=f"in {spec}"),
        config=next((config for config in configs if config.is_file()), None),
    )


def _unpack_one(deb: Path, folder: Path) -> None:
    argv: process.Argv = ["dpkg-deb", "--fsys-tarfile", deb.resolve()]
    with (
        tempfile.TemporaryFile() as errors,
        process.spawn(argv, stdout=subprocess.PIPE, stderr=errors) as dpkg,
    ):
        assert dpkg.stdout is not None
        try:
            with tarfile.open(fileobj=dpkg.stdout, mode="r|") as archive:
                _copy_wanted(archive, deb, folder)
        except (tarfile.TarError, FileExistsError, IsADirectoryError, NotADirectoryError) as error:
            raise _damaged(deb, str(error)) from None
        except OSError as error:
            raise LabError(f"cannot unpack {deb} into {cache.root()}: {error.strerror}") from None
        while dpkg.stdout.read(1 << 20):  # the checksum comes after the archive's end
            pass
        if dpkg.wait() != 0:
            errors.seek(0)
            raise _damaged(deb, errors.read().decode(errors="replace"))


def _copy_wanted(archive: tarfile.TarFile, deb: Path, folder: Path) -> None:
    total_bytes = 0
    for count, member in enumerate(archive, start=1):
        total_bytes += member.size
        if total_bytes > _LIMIT_BYTES or count > _LIMIT_MEMBERS:
            raise InputError(f"{deb} holds over {_LIMIT_BYTES >> 30} GiB or {_LIMIT_MEMBERS} files")
        if ".." in member.name.split("/"):
            raise InputError(f"{deb} is refused: its path {member.name!r} leads out of the package")
        name = member.name.removeprefix("./").removeprefix("usr/")
        if member.isreg() and _WANTED.fullmatch(name) and (content := archive.extractfile(member)):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("wb") as file:
                shutil.copyfileobj(content, file)


def _damaged(deb: Path, cause: str) -> InputError:
    return InputError(f"{deb} is cut short or damaged ({process.last_lines(cause, 1)}). Fetch it again.")
