"""A kernel's modules. Dependencies come from each module's own .modinfo, since packages have no index."""

import gzip
import io
import lzma
import os
import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import zstandard
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from lab.errors import InputError

MODULE_FILE = re.compile(r"(?P<name>[^/]+)\.ko(\.(xz|zst|gz))?")
_LIMIT_BYTES = 1 << 30


@dataclass(frozen=True, kw_only=True)
class Module:
    name: str  # with "_" for "-", as the kernel has it
    image: bytes = field(repr=False)  # uncompressed, with its signature
    depends: tuple[str, ...] = ()
    wants: tuple[str, ...] = ()  # soft dependencies, to load first if the kernel has them
    options: str = ""  # its parameters, as in "beta=819 hystart=0"


class Modules:
    def __init__(
        self, *, release: str, place: str, files: Iterable[Path] = (), built_in: Iterable[str] = ()
    ) -> None:
        """`place` says where they were sought, such as "beside /x/vmlinuz". Of two files, the later wins."""
        self._release = release
        self._place = place
        self._files = {_name(file.name): file for file in files}
        self._built_in = {_name(path) for path in built_in}
        self._read: dict[str, Module] = {}
        if self._files:  # refuse another kernel's modules now, not after a boot
            self._module("veth" if "veth" in self._files else next(iter(self._files)))

    def load_order(self, names: Iterable[str]) -> list[Module]:
        """What to load for `names`, dependencies first. Leaves out what is built in or cannot be loaded."""
        order: list[Module] = []
        seen: set[str] = set()

        def visit(name: str) -> None:
            if name in seen or name in self._built_in or self.why_missing(name):
                return
            seen.add(name)
            module = self._module(name)
            # A soft dependency on a cipher or checksum names the algorithm, not the module.
            wanted = [want if want in self._files else f"{want}_generic" for want in module.wants]
            for earlier in (*module.depends, *wanted):
                visit(earlier)
            order.append(module)

        for name in names:
            visit(_name(name))
        return order

    def why_missing(self, name: str) -> str | None:
        """None if the module is built in or can be loaded; otherwise a phrase for an error message."""
        return self._why_missing(_name(name), needed_by=())

    def _why_missing(self, name: str, needed_by: tuple[str, ...]) -> str | None:
        if name in self._built_in or name in needed_by:
            return None
        if not self._files:
            return f"no modules were found {self._place}"
        if name not in self._files:
            if needed_by:
                return f"{needed_by[0]} needs {name}, which is not among the modules {self._place}"
            return f"{name} is not among the modules {self._place}"
        reasons = (self._why_missing(other, (*needed_by, name)) for other in self._module(name).depends)
        return next(filter(None, reasons), None)

    def _module(self, name: str) -> Module:
        if name not in self._read:
            self._read[name] = _read_module(self._files[name], self._release)
        return self._read[name]


def installed_modules(folder: Path, *, release: str, place: str) -> Modules:
    """The modules in a folder such as /lib/modules/RELEASE. As for depmod, those in updates/ win."""
    files = [
        Path(parent, name)
        for parent, _, names in os.walk(folder)
        for name in names
        if MODULE_FILE.fullmatch(name)
    ]
    updates = f"{folder}/updates/"
    files.sort(key=lambda file: (str(file).startswith(updates), str(file)))
    return Modules(release=release, place=place, files=files, built_in=listed_in(folder / "modules.builtin"))


def listed_in(index: Path) -> list[str]:
    """The paths in modules.builtin or modules.order; none if the file is absent."""
    return index.read_text(errors="replace").split() if index.is_file() else []


def _name(path: str) -> str:
    return path.rpartition("/")[2].partition(".ko")[0].replace("-", "_")


def _read_module(file: Path, release: str) -> Module:
    try:
        image = _uncompressed(file)
        section = ELFFile(io.BytesIO(image)).get_section_by_name(".modinfo")
        if section is None:
            raise ELFError("it has no .modinfo section")
        entries = section.data().decode(errors="replace").split("\0")
    except (OSError, EOFError, ELFError, lzma.LZMAError, zlib.error, zstandard.ZstdError) as error:
        raise InputError(f"cannot read the module {file}: {error}") from None

    def values(key: str) -> list[str]:
        return [entry.removeprefix(f"{key}=") for entry in entries if entry.startswith(f"{key}=")]

    built_for = "".join(values("vermagic")).partition(" ")[0]
    if built_for != release:
        raise InputError(
            f"{file} belongs to {built_for or 'an unknown release'}, but the kernel is {release}. "
            "Give the kernel with its own modules."
        )
    before = [re.findall(r"pre:(.*?)(?:post:|$)", softdep) for softdep in values("softdep")]
    return Module(
        name=_name(file.name),
        image=image,
        depends=tuple(_name(name) for names in values("depends") for name in names.split(",") if name),
        wants=tuple(_name(name) for groups in before for name in " ".join(groups).split()),
    )


def _uncompressed(file: Path) -> bytes:
    openers = {".xz": lzma.open, ".gz": gzip.open, ".zst": zstandard.open}
    image = bytearray()
    with openers.get(file.suffix, open)(file, "rb") as stream:  # type: ignore[operator]
        while chunk := stream.read(1 << 20):
            image += chunk
            if len(image) > _LIMIT_BYTES:
                raise OSError(f"it is larger than {_LIMIT_BYTES >> 30} GiB")
    return bytes(image)
