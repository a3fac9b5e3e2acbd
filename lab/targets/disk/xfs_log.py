"""Whether an XFS file system was unmounted: only then is its log's last record an unmount record."""

import struct
from bisect import bisect_left

from lab.targets.disk.span import Span

_SECTOR_BYTES = 512
_RECORD_MAGIC = b"\xfe\xed\xba\xbe"
_LONGEST_RECORD_SECTORS = 520
_UNMOUNT = 0x20


def is_dirty(volume: Span) -> bool:
    superblock = volume.read(0, 128).ljust(128, b"\0")
    block_bytes, start, group_blocks, blocks, group_bits = struct.unpack_from(
        ">4xI40xQ28xI8xI24xB", superblock
    )
    first = (start >> group_bits) * group_blocks + (start & ((1 << group_bits) - 1))
    sectors = min(blocks * block_bytes, volume.size) // _SECTOR_BYTES
    if not start or not sectors:  # the log is on another device
        return False

    def sector(index: int) -> bytes:
        at = first * block_bytes + index % sectors * _SECTOR_BYTES
        return volume.read(at, _SECTOR_BYTES).ljust(_SECTOR_BYTES, b"\0")

    def cycle(index: int) -> bytes:
        data = sector(index)
        return data[4:8] if data.startswith(_RECORD_MAGIC) else data[:4]

    # The log is a ring, and each sector bears the number of the lap in which it was written.
    current = cycle(0)
    head = bisect_left(range(sectors), True, key=lambda index: cycle(index) != current)
    for index in range(head - 1, head - _LONGEST_RECORD_SECTORS, -1):
        if (header := sector(index)).startswith(_RECORD_MAGIC):
            operations, buffer_bytes = struct.unpack_from(">40xI276xI", header)
            header_sectors = max(1, -(-buffer_bytes // 32768))
            return not (operations == 1 and sector(index + header_sectors)[9] & _UNMOUNT)
    return False
