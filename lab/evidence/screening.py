"""What screening keeps of a trial: a digest of its packets, and a few numbers."""

import hashlib
import io
from collections import Counter, defaultdict

from msgspec import Struct

from lab.evidence.block import Failure, StreamCheck
from lab.evidence.packets import Segment, distance
from lab.evidence.pcap import read_segments
from lab.evidence.pcap_files import CaptureFile

_ARP, _IPV6, _MULTICAST, _ICMPV6, _DISCOVERY = b"\x08\x06", b"\x86\xdd", 0xFF, 58, range(133, 138)


class Screening(Struct, kw_only=True):
    """One trial of one plan on one target."""

    failure: Failure | None = None  # and then there is nothing else
    values: dict[str, float] = {}  # of the plan's metrics, by their names
    unfinished: str | None = None
    packets: str = ""  # the digest
    instructions: int = 0
    counters: dict[str, int] = {}  # of all hosts together
    states: tuple[str, ...] = ()  # that sockets were seen in, such as "Recovery" or "probe"
    profile: dict[str, int] = {}  # instructions in each kernel function
    kernel_log: tuple[str, ...] = ()
    streams: tuple[StreamCheck, ...] = ()  # if it verified its bytes


class ScreenedBlock(Struct, kw_only=True):
    screenings: list[Screening]
    grown: dict[str, int] = {}  # the objects of each kind that the kernel holds more of afterwards


class ScreenedPlan(Struct, kw_only=True):
    """One plan's trial on each target, with the same seed."""

    baseline: Screening
    candidate: Screening

    @property
    def same_packets(self) -> bool:
        lost = self.baseline.failure or self.candidate.failure
        return not lost and self.baseline.packets == self.candidate.packets

    def exchanged(self) -> "ScreenedPlan":
        """With each target in the other's role."""
        return ScreenedPlan(baseline=self.candidate, candidate=self.baseline)


def _is_chatter(frame: bytes) -> bool:
    """ARP, and IPv6's discovery of neighbours, routers and listeners: all come at random times."""
    if frame[12:14] == _IPV6 and len(frame) > 54:
        return frame[38] == _MULTICAST or (frame[20] == _ICMPV6 and frame[54] in _DISCOVERY)
    return frame[12:14] == _ARP


def packet_digest(pcap: bytes) -> str:
    """Equal for captures that differ only in times, ports, sequence offsets and how flows interleave."""
    flows: dict[tuple[str, str], list[Segment]] = defaultdict(list)
    for segment in read_segments(pcap) if pcap else ():
        flows[segment.source, segment.destination].append(segment)
    first = {ends: segments[0].seq for ends, segments in flows.items()}

    def relative(segment: Segment) -> tuple[object, ...]:
        theirs = first.get((segment.destination, segment.source), 0)
        edges = (segment.ack if "A" in segment.flags else None, segment.sacked_from, segment.sacked_to)
        acknowledged = [edge and distance(edge, theirs) for edge in edges]
        sent = distance(segment.seq, first[segment.source, segment.destination]), segment.payload_bytes
        return segment.flags, *sent, *acknowledged, segment.window, segment.options, segment.mss

    tcp = sorted(repr([*map(relative, segments)]) for segments in flows.values())
    frames = CaptureFile(io.BytesIO(pcap)).frames() if pcap else ()
    sizes = sorted(
        Counter(size for _, frame, size, _ in frames if not _is_chatter(frame)).items()
    )  # of UDP too
    return hashlib.sha256(repr((tcp, sizes)).encode()).hexdigest()[:16]
