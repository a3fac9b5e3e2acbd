"""`apt:PACKAGE`: a kernel from the machine's apt sources, through any metapackages."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from lab import cache
from lab.architectures import ARCHITECTURES, HOST
from lab.errors import InputError, LabError, NotOffered
from lab.targets.packages import apt, files
from lab.targets.target import Target
from lab.targets.unpacking import from_unpacked

_IMAGE = re.compile(r"linux-(signed-)?image-")
# Distributions split a kernel into these. linux-base without a release is only scripts.
_PART = re.compile(r"linux-(modules-|binary-|base-\d)")


def from_apt(requests: Sequence[str], *, spec: str, say: Callable[[str], None]) -> Target:
    pinned = f"apt:{','.join(apt.qualified(*apt.unqualified(request)) for request in requests)}"
    try:
        packages = _kernel_packages(requests)
    except LabError:
        # Archives drop old versions, and a replay still needs them.
        kept = sorted(cache.folder(files.CACHE_KIND).glob(f"{cache.key(files.LAYOUT, pinned)}-*"))
        if len(kept) != 1:
            raise
        return from_unpacked(_cached_copy(kept[0], spec), spec=spec, pinned=pinned)

    def fill(draft: Path) -> None:
        debs = []
        for package in packages:
            say(f"downloading {package.pinned}")
            debs.append(apt.download(package, draft))
        files.unpack(debs, draft, spec=spec)
        for file in debs:
            file.unlink()

    pinned = f"apt:{','.join(package.pinned for package in packages)}"
    name = f"{cache.key(files.LAYOUT, pinned)}-{cache.key(*(package.sha256 for package in packages))}"
    return from_unpacked(cache.entry(files.CACHE_KIND, name, fill), spec=spec, pinned=pinned)


def _cached_copy(entry: Path, spec: str) -> Path:
    def refuse(_: Path) -> None:
        raise InputError(
            f"apt no longer offers {spec}, and its copy in {entry} is damaged. Give the .deb files."
        )

    return cache.entry(files.CACHE_KIND, entry.name, refuse)


def _kernel_packages(requests: Sequence[str]) -> list[apt.AptPackage]:
    """The packages that hold the kernel's files, without the metapackages that lead to them."""
    pending = [apt.unqualified(request)[0] for request in requests]
    asked = {architecture for request in requests if (architecture := apt.unqualified(request)[1])}
    if len(asked) > 1:
        raise InputError(f"apt:{','.join(requests)} names packages of two architectures")
    architecture = asked.pop() if asked else HOST
    seen = set()
    packages = []
    while pending:
        request = pending.pop(0)
        name = request.partition("=")[0]
        if name in seen:
            continue
        seen.add(name)
        package = apt.look_up(request, architecture)
        if package is None and architecture != HOST:
            raise NotOffered(f"apt offers no package {request} for {architecture}. {apt.NEEDS_A_SOURCE}")
        if package is None:
            raise NotOffered(
                f"apt offers no package {request}. Run `sudo apt-get update`; `apt-cache search "
                f"linux-image` lists kernels, and `apt-cache policy {name}` lists versions."
                + _of_another_architecture(name)
            )
        # Ubuntu's modules depend on either image, signed or not, which must not bring in a second one.
        images = [] if _PART.match(name) else [other for other in package.depends if _IMAGE.match(other)]
        pending += [*images, *(other for other in package.depends if _PART.match(other))]
        if not images:
            packages.append(package)
    return sorted(packages, key=lambda package: package.name)


def _of_another_architecture(name: str) -> str:
    others = (each for each in ARCHITECTURES if each != HOST and each.debian in name.split("-"))
    return "".join(f" For {each}, write apt:{name}:{each.debian}." for each in others)
