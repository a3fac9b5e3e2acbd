"""Packages from the machine's apt sources: looked up and downloaded, never installed."""

import os
import re
import shutil
import time
from dataclasses import dataclass
from email.parser import HeaderParser
from pathlib import Path

from lab import cache, process
from lab.architectures import HOST, Architecture
from lab.errors import InputError, LabError
from lab.targets.kernel_file import architecture_named

# Stricter than apt, which would take options, patterns and regular expressions for a name.
_REQUEST = re.compile(r"(?P<name>[a-z0-9][a-z0-9+.-]+)(=(?P<version>[0-9][A-Za-z0-9.+~:-]*))?")
_QUALIFIED = re.compile(r"(?P<name>[^:=]*):(?P<architecture>[^=]*)(?P<version>=.*)?", re.DOTALL)
NEEDS_A_SOURCE = (
    "One of this machine's apt sources must have that architecture. Ubuntu keeps it in its ports."
)
_HOOKS = ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success", "Post-Invoke-Stats")  # they change the machine
_FRESH_S = 3600  # of the lists that the lab keeps for another architecture
_RELATION = re.compile(r"\s*(?P<name>[^\s(:|]+)(:\S+)?\s*(\(\s*=\s*(?P<version>[^\s)]+)\s*\))?")


@dataclass(frozen=True, kw_only=True)
class AptPackage:
    """One version of a package, as apt's lists describe it."""

    name: str
    version: str
    architecture: Architecture  # in whose lists it is
    is_library: bool
    sha256: str  # of the .deb
    depends: tuple[str, ...]  # each NAME or NAME=VERSION; of alternatives, the first

    @property
    def request(self) -> str:
        return f"{self.name}={self.version}"

    @property
    def pinned(self) -> str:
        return qualified(self.request, self.architecture)


def available() -> bool:
    return process.find("apt-cache") is not None


def qualified(request: str, architecture: Architecture | None) -> str:
    """NAME=VERSION as a user would write it: with the architecture, unless that is this machine's."""
    return (
        request.replace("=", f":{architecture.debian}=", 1)
        if architecture and architecture != HOST
        else request
    )


def unqualified(request: str) -> tuple[str, Architecture | None]:
    """Takes the architecture out of NAME:ARCHITECTURE or NAME:ARCHITECTURE=VERSION."""
    if not (found := _QUALIFIED.fullmatch(request)):
        return request, None
    return found["name"] + (found["version"] or ""), architecture_named(found["architecture"])


def look_up(request: str, architecture: Architecture = HOST) -> AptPackage | None:
    """What apt would download for NAME or NAME=VERSION, or None if its lists have no such package."""
    wanted = _REQUEST.fullmatch(request)
    if wanted is None:
        raise InputError(f"`{request}` is not a package. Write apt:PACKAGE or apt:PACKAGE=VERSION.")
    if not available():
        raise InputError(f"apt:{request} needs apt, which this machine lacks. Give a .deb or a kernel image.")
    shown = process.run(
        ["apt-cache", *_options(architecture), "show", "--no-all-versions", request],
        timeout_s=120,
        check=False,
    )
    for paragraph in shown.stdout.split("\n\n"):
        fields = HeaderParser().parsestr(paragraph)
        # A package that is installed but gone from the archive has no checksum, and no download.
        is_wanted = fields["Package"] == wanted["name"] and wanted["version"] in (None, fields["Version"])
        if is_wanted and fields["SHA256"]:
            return AptPackage(
                name=fields["Package"],
                version=fields["Version"],
                architecture=architecture,
                is_library=fields.get("Section", "").endswith("libs") or wanted["name"].startswith("lib"),
                sha256=fields["SHA256"],
                depends=_relations(f"{fields.get('Depends', '')},{fields.get('Pre-Depends', '')}"),
            )
    return None


def download(package: AptPackage, folder: Path) -> Path:
    """Fetch a package into `folder` and return its file."""
    scratch = folder / f"{package.name}.partial"
    scratch.mkdir()
    try:
        process.run(
            ["apt-get", *_options(package.architecture), "download", package.request],
            cwd=scratch,
            timeout_s=3600,
        )
    except process.CommandError as error:
        raise LabError(
            f"cannot download {package.request}:\n{process.last_lines(error.output, 5)}\n"
            "If the archive has moved on, `sudo apt-get update` mends this."
        ) from None
    [file] = scratch.glob("*.deb")
    if cache.file_sha256(file) != package.sha256:
        raise LabError(f"the download of {package.request} does not match apt's checksum. Try again.")
    deb = file.rename(folder / file.name)
    shutil.rmtree(scratch)
    return deb


def _options(architecture: Architecture) -> list[str]:
    # Containers turn apt's index off, and each look-up then takes 1 s. apt itself keeps ours fresh.
    folder = cache.folder("apt" if architecture == HOST else f"apt-{architecture.debian}")
    own = [
        *("-o", f"Dir::Cache::pkgcache={folder / 'pkgcache.bin'}"),
        *("-o", f"Dir::Cache::srcpkgcache={folder / 'srcpkgcache.bin'}"),
    ]
    return own if architecture == HOST else _with_private_lists(own, folder, architecture)


def _with_private_lists(options: list[str], cached: Path, architecture: Architecture) -> list[str]:
    """Lists of the machine's own sources for another architecture, which dpkg and apt never hear of."""
    state = cached / cache.key(os.environ.get("APT_CONFIG", ""))
    settings, updated = state / "apt.conf", state / "updated"
    options = ["-c", str(settings), *options, "-o", f"Dir::State::Lists={state / 'lists'}"]
    with cache.locked(cached.name, state.name):
        if updated.exists() and 0 <= time.time() - updated.stat().st_mtime < _FRESH_S:
            return options
        shutil.rmtree(state / "lists", ignore_errors=True)  # apt would keep those that it cannot renew
        (state / "lists/partial").mkdir(parents=True)
        settings.write_text(
            "".join(f"#clear APT::Update::{hook};\n" for hook in _HOOKS)
            + f'#clear APT::Architectures;\nAPT::Architecture "{architecture.debian}";\n'
            + 'Dir::State::status "/dev/null";\nAcquire::Languages "none";\nAPT::Sandbox::User "root";\n'
        )
        done = process.run(["apt-get", *options, "--error-on=any", "update"], timeout_s=1800, check=False)
        # A source that never had the architecture may fail. Without one that had, a kernel may be stale.
        lists = {file.name.partition("_Packages")[0] for file in state.glob("lists/*_Packages*")}
        lost = set(updated.read_text().split() if updated.exists() else ()) - lists
        if not lists or (lost and done.returncode):
            cause = process.last_lines(done.stderr, 5)
            raise LabError(f"apt cannot fetch its lists for {architecture}:\n{cause}\n{NEEDS_A_SOURCE}")
        updated.write_text("\n".join(lists))
    return options


def _relations(field: str) -> tuple[str, ...]:
    found = (_RELATION.match(relation) for relation in field.split(","))
    return tuple(f"{m['name']}={m['version']}" if m["version"] else m["name"] for m in found if m)
