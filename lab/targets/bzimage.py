"""Check that a file is a whole x86-64 bzImage, by the kernel's boot protocol, or say what it is."""

import contextlib
import re
import struct
import zlib
from pathlib import Path

from lab.errors import InputError

ACCEPTED = (
    "Give a bzImage or vmlinuz, a kernel build tree, a .deb or .rpm, a disk image, an AMI id, "
    "apt:PACKAGE, host or fault:NAME."
)
_HEAD_BYTES = 1 << 17  # the setup code, which holds the version, is at most 256 sectors
_LIMIT_BYTES = 1 << 30
_XLF_KERNEL_64 = 1
_ELF_MACHINES = {3: "i386", 8: "MIPS", 20: "PowerPC", 21: "ppc64", 22: "s390x", 40: "arm", 183: "arm64"}
_MAGICS = (
    (0x38, b"ARM\x64", "a kernel for arm64"),
    (0x38, b"RSC\x05", "a kernel for RISC-V"),
    (0x24, b"\x18\x28\x6f\x01", "a kernel for 32-bit arm"),
    (4, b"zimg", "an EFI zboot kernel for another architecture"),
)
_WRAPPERS = (
    (0, b"\x1f\x8b", "compressed with gzip"),
    (0, b"\xfd7zXZ\0", "compressed with xz"),
    (0, b"\x28\xb5\x2f\xfd", "compressed with zstd"),
    (0, b"BZh", "compressed with bzip2"),
    (0, b"PK\3\4", "a zip archive"),
    (257, b"ustar", "a tar archive, such as an .ova"),
)
_RELEASE = re.compile(r"\d[\w.+~^=@-]{0,63}", re.ASCII)


def release_of(file: Path, *, name: str | None = None) -> str:
    """What `uname -r` will say. `name` is what to call the file in an error."""
    name = name or str(file)
    head = read_head(file)
    if not is_linux(head):
        raise InputError(f"{name} is {_what_it_is(head)}")
    size = file.stat().st_size
    if size > _LIMIT_BYTES:
        raise InputError(f"{name} is refused: it is larger than {_LIMIT_BYTES >> 30} GiB, which no kernel is")
    setup_bytes = ((head[0x1F1] or 4) + 1) * 512
    [paragraphs] = struct.unpack_from("<I", head, 0x1F4)
    if size < setup_bytes + max(paragraphs - 1, 0) * 16:
        expected = setup_bytes + paragraphs * 16
        raise InputError(f"{name} is cut short: it has {size} of {expected} bytes. Copy or fetch it again.")
    [protocol] = struct.unpack_from("<H", head, 0x206)
    if protocol < 0x20C:
        raise InputError(f"{name} is older than Linux 3.8, or is not Linux. The lab needs 4.4 or later.")
    if not head[0x236] & _XLF_KERNEL_64:
        raise InputError(f"{name} is a kernel for i386. Only x86-64 is supported.")
    [version_at] = struct.unpack_from("<H", head, 0x20E)
    words = head[version_at + 0x200 :].partition(b"\0")[0].decode(errors="replace").split()
    if not version_at or not words or not _RELEASE.fullmatch(words[0]):
        raise InputError(f"{name} is damaged, or is not Linux: it does not state its release")
    return words[0]


def is_linux(head: bytes) -> bool:
    return head.startswith(b"HdrS", 0x202)


def read_head(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(_HEAD_BYTES)
    except PermissionError:
        raise InputError(
            f"cannot read {file}: permission denied. Some distributions let only root read /boot: "
            f"run `sudo chmod a+r {file}`, or name the kernel's package with apt:PACKAGE."
        ) from None
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None


def _what_it_is(head: bytes) -> str:
    wrapper = next((kind for offset, magic, kind in _WRAPPERS if head.startswith(magic, offset)), None)
    if head.startswith(b"\x1f\x8b"):  # arm64's vmlinuz is a gzipped Image
        with contextlib.suppress(zlib.error):
            head = zlib.decompressobj(wbits=31).decompress(head, 4096)
    for offset, magic, kind in _MAGICS:
        if head.startswith(magic, offset):
            return f"{kind}. Only x86-64 is supported."
    if head.startswith(b"\x7fELF"):
        machine = int.from_bytes(head[18:20], "little" if head[5:6] == b"\1" else "big")
        if machine != 62:
            other = _ELF_MACHINES.get(machine, "another architecture")
            return f"an ELF file for {other}. Only x86-64 is supported."
        return "an ELF file, such as a bare vmlinux. Give arch/x86/boot/bzImage or the build tree instead."
    if wrapper:
        return f"{wrapper}. Unpack it, and give the kernel, package or disk image inside."
    return f"{'not a kernel' if head else 'empty'}. {ACCEPTED}"
