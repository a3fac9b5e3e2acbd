"""The file systems of a disk: in its partitions, or in LVM's logical volumes within them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from lab.targets.disk import filesystems, lvm, signatures, xfs_log
from lab.targets.disk.filesystems import Node
from lab.targets.disk.partitions import Partition, partitions
from lab.targets.disk.signatures import Signature
from lab.targets.disk.span import Span, Unreadable

_BY_LINK = re.compile(r"/dev/disk/by-(uuid|label|partuuid|partlabel)/(.*)")
_BY_NUMBER = re.compile(r"/dev/(?:(?:[shv]|xv)da|nvme0n1p?|mmcblk0p?)(\d{0,4})")


@dataclass(frozen=True, eq=False)
class Volume:
    span: Span
    signature: Signature
    partition: Partition | None = None
    logical: tuple[str, str] | None = None  # its group and its own name

    def __str__(self) -> str:
        if self.partition is None:
            return f"logical volume {'/'.join(self.logical or ())}"
        return f"partition {self.partition.number}" if self.partition.number else "the whole disk"

    @property
    def readable(self) -> bool:
        return self.signature.kind in filesystems.READERS

    @property
    def may_hide_a_system(self) -> bool:
        return not self.readable and self.signature.kind not in ("swap", "NTFS")

    @property
    def unclean(self) -> bool:
        return xfs_log.is_dirty(self.span) if self.signature.kind == "XFS" else self.signature.unclean

    @cached_property
    def root(self) -> Node:
        if self.signature.size > self.span.size:
            raise Unreadable(
                f"is cut short: the file system on {self} needs {self.signature.size} bytes, "
                f"and has {self.span.size}. Copy or fetch it again."
            )
        return Node.root(self.span, self.signature.kind, f"{self.signature.kind} on {self}")

    def is_called(self, device: str) -> bool:
        """By a device as fstab or root= names it."""
        if link := _BY_LINK.fullmatch(device):
            device = f"{link[1]}={link[2]}"
        tag, _, value = device.partition("=")
        names = {"UUID": self.signature.uuid, "LABEL": self.signature.label}
        if self.partition:
            names |= {"PARTUUID": self.partition.uuid, "PARTLABEL": self.partition.label}
            if numbered := _BY_NUMBER.fullmatch(device):
                return int(numbered[1] or 0) == self.partition.number
        if self.logical:
            mapped = "-".join(name.replace("-", "--") for name in self.logical)
            if device in (f"/dev/mapper/{mapped}", f"/dev/{'/'.join(self.logical)}"):
                return True
        value = value.strip("\"'")
        return bool(value) and names.get(tag.upper()) == (value.lower() if "UUID" in tag.upper() else value)


def volumes(disk: Span) -> list[Volume]:
    found = []
    for partition in partitions(disk):
        span = disk.part(partition.start, partition.size)
        if signature := signatures.identify(span.read(0, signatures.HEAD_BYTES)):
            volume = Volume(span, signature, partition)
            found += (list(_logical_volumes(volume)) if signature.kind == "LVM" else None) or [volume]
    return found


def _logical_volumes(physical: Volume) -> Iterator[Volume]:
    for group, name, content in lvm.logical_volumes(physical.span):
        if isinstance(content, str):
            yield Volume(physical.span.part(0, 0), Signature(content), logical=(group, name))
        elif signature := signatures.identify(content.read(0, signatures.HEAD_BYTES)):
            yield Volume(content, signature, logical=(group, name))
