"""A pcap or pcapng file as a stream of segments. scapy reads the container."""

import logging
import struct
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from scapy.error import Scapy_Exception
from scapy.utils import RawPcapNgReader, RawPcapReader

from lab.errors import InputError
from lab.evidence import headers
from lab.evidence.packets import Segment

_READS_A_RECORD = 4  # in pcapng; in pcap it is two
_LARGEST_BLOCK_BYTES = 2**24
_LARGEST_FRAME_BYTES = 2**20  # BIG TCP stops at half of this


class _Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class _Source:
    """scapy ends a cut file as quietly as a whole one, and asks for whatever length a damaged one claims."""

    def __init__(self, file: _Readable, admit: Callable[[int], None]) -> None:
        self._file, self._admit, self._reads = file, admit, 0
        self.short_reads: list[tuple[int, int]] = []  # asked for, and got

    def read(self, size: int) -> bytes:
        self._reads += 1
        if not self._reads % 4096:
            self._admit(self._reads // _READS_A_RECORD)
        data = self._file.read(size) if 0 <= size <= _LARGEST_BLOCK_BYTES else b""
        if len(data) != size:
            self.short_reads.append((size, len(data)))
        return data


class Pcap:
    """Its counts are complete once `segments` has run out. `admit` may refuse a count of records."""

    def __init__(self, file: _Readable, admit: Callable[[int], None] = lambda _: None) -> None:
        logging.getLogger("scapy.runtime").setLevel(logging.ERROR)  # `whole` says the same
        self._source = _Source(file, admit)
        try:
            self._reader: Any = RawPcapReader(self._source)  # type: ignore[arg-type]
        except Scapy_Exception:
            raise InputError("the capture's header is damaged or cut short; copy the file again") from None
        self.format = "pcapng" if isinstance(self._reader, RawPcapNgReader) else "pcap"
        self.packets = self.snapped = self.unreadable = 0
        self.unknown_links: Counter[int] = Counter()
        self.whole = False

    def segments(self) -> Iterator[Segment]:
        for link_type, frame, wire_bytes, time_s in self._frames():
            self.packets += 1
            self.snapped += len(frame) < wire_bytes
            if link_type not in headers.LINK_TYPES:
                self.unknown_links[link_type] += 1
                continue
            try:
                if segment := headers.decode(link_type, frame, wire_bytes, time_s):
                    yield segment
            except headers.CutHeader:
                self.unreadable += 1

    def _frames(self) -> Iterator[tuple[int, bytes, int, float]]:
        reader, short_reads, modern = self._reader, self._source.short_reads, self.format == "pcapng"
        tick_s = 1e-9 if not modern and reader.nano else 1e-6
        try:
            while True:
                frame, about = reader._read_packet(_LARGEST_FRAME_BYTES)  # iterating would cut it at 64 KiB
                if short_reads or not 0 < about.wirelen <= _LARGEST_FRAME_BYTES:
                    return
                if modern:
                    ticks = ((about.tshigh or 0) << 32) + (about.tslow or 0)
                    yield about.linktype, frame, about.wirelen, ticks / about.tsresol
                else:
                    yield reader.linktype & 0xFFFF, frame, about.wirelen, about.sec + about.usec * tick_s
        except EOFError:
            self.whole = short_reads == [(4 if modern else 16, 0)]  # nothing where a record would start
        except (Scapy_Exception, struct.error, IndexError, TypeError, ValueError):
            return
