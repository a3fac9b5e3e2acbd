"""What a partition holds, by its first bytes, and the names by which fstab and GRUB may call it."""

import struct
import uuid
from dataclasses import dataclass

HEAD_BYTES = 1 << 17
EXT_SUPERBLOCK_AT = 1024
EXT_MAGIC_AT, EXT_MAGIC = 56, b"\x53\xef"
_EXT_64_BIT, _EXT_NEEDS_RECOVERY, _EXT_INLINE_DATA = 0x80, 0x4, 0x8000
_OTHERS = (
    (0, b"LUKS\xba\xbe", "LUKS"),
    (0x10040, b"_BHRfS_M", "btrfs"),
    (512, b"LABELONE", "LVM"),
    (0, b"hsqs", "squashfs"),
    (1024, b"\xe2\xe1\xf5\xe0", "EROFS"),
    (3, b"NTFS    ", "NTFS"),
    (4096, b"\xfc\x4e\x2b\xa9", "Linux RAID"),
    (0x8001, b"CD001", "ISO 9660"),
    (4086, b"SWAPSPACE2", "swap"),
)


@dataclass(frozen=True)
class Signature:
    kind: str
    uuid: str = ""
    label: str = ""
    size: int = 0  # in bytes, as the file system states it
    unclean: bool = False  # its journal holds changes that are not yet in its files


def identify(head: bytes) -> Signature | None:
    head = head.ljust(2048, b"\0")
    if head.startswith(b"XFSB"):
        block_bytes, blocks = struct.unpack_from(">IQ", head, 4)
        return Signature("XFS", str(uuid.UUID(bytes=head[32:48])), _text(head[108:120]), block_bytes * blocks)
    for offset, magic, kind in _OTHERS:
        if head.startswith(magic, offset):
            return Signature(kind)
    for type_at, serial_at in ((82, 67), (54, 39)):
        if head.startswith(b"FAT", type_at) and head.startswith(b"\x55\xaa", 510):
            serial = head[serial_at : serial_at + 4][::-1].hex("-", 2)
            return Signature("FAT", serial, _text(head[serial_at + 4 : serial_at + 15]).rstrip())
    return _ext(head[EXT_SUPERBLOCK_AT:])


def _ext(superblock: bytes) -> Signature | None:
    blocks, shift, features, high_blocks = struct.unpack_from("<4xI16xI68xI236xI", superblock)
    if not superblock.startswith(EXT_MAGIC, EXT_MAGIC_AT) or shift > 6:
        return None
    if features & _EXT_64_BIT:
        blocks |= high_blocks << 32
    return Signature(
        # libfsext 20260821 gives zeros for all but the first 60 bytes of a file that lies in its inode.
        "ext4 with inline_data" if features & _EXT_INLINE_DATA else "ext4",
        str(uuid.UUID(bytes=superblock[104:120])),
        _text(superblock[120:136]),
        blocks << (10 + shift),
        unclean=bool(features & _EXT_NEEDS_RECOVERY),
    )


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="replace")
