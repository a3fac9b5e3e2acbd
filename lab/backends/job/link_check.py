"""Checks that links deliver the MTU, delay and rate that were asked, with raw frames and no TCP."""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from lab import units
from lab.backends.job import netlink
from lab.backends.job.fabric import Fabric, Port
from lab.backends.job.ops import op
from lab.backends.job.records import Record, RecordType
from lab.backends.job.shaping import Shape, even_out, shape_of
from lab.evidence.block import LinkCheck

RATE_TOLERANCE = 0.02
DELAY_TOLERANCE, DELAY_SLACK_S = 0.02, 50e-6  # the slack is the guest's own work on one frame

_HEADERS_BYTES = 54
_OVERLOAD = 1.5  # at this load the shaper's bucket is empty once three bursts have been offered
_MEASURED_FRAMES = 12  # the last ones
_ATTEMPTS = 2  # at 10G a train is so short that one piece of the kernel's housekeeping can spoil it


@dataclass(frozen=True)
class _Probe:
    port: Port
    shape: Shape

    @property
    def mss(self) -> int:
        return self.port.link.frame_bytes - _HEADERS_BYTES

    @property
    def segments(self) -> int:
        """In each frame of the train: as many as TCP would send at once, if two such fit the shaper."""
        room = min(self.shape.burst_bytes // 2, self.shape.queue_bytes // 2, 65535)
        return max(room // self.port.link.frame_bytes, 1)

    @property
    def wire_bytes(self) -> int:
        return self.segments * self.port.link.frame_bytes

    @property
    def count(self) -> int:
        frames = math.ceil(4 * self.shape.burst_bytes / self.wire_bytes) + 2 * _MEASURED_FRAMES
        return frames if self.shape.rate_bps else 0

    @property
    def frame_ns(self) -> int:
        return round(8e9 * self.wire_bytes / (self.shape.rate_bps or math.inf))

    @property
    def linger_ns(self) -> int:
        return 2 * self.shape.delay_ns + self.count * self.frame_ns + 10**6

    def frame(self, segments: int) -> bytes:
        """A virtio-net header, then a TCP packet for a hardware address that nobody has."""
        needs_checksum, gso_tcp = 1, int(segments > 1)
        offload = struct.pack("<BBHHHH", needs_checksum, gso_tcp, _HEADERS_BYTES, self.mss * gso_tcp, 34, 16)
        ethernet = bytes.fromhex("020000000002") + netlink.HARDWARE_ADDRESS + b"\x08\x00"
        ip = struct.pack(">BxH4xBB10x", 0x45, 40 + segments * self.mss, 64, 6)
        tcp = struct.pack(">12xBB6x", 5 << 4, 0x10)
        return offload + ethernet + ip + tcp + bytes(segments * self.mss)


def _probes(fabric: Fabric) -> list[_Probe]:
    """One for each kind of port: in a mesh they are all alike."""
    kinds: dict[object, _Probe] = {}
    for port in fabric.ports:
        shape = shape_of(port, port.link)
        kinds.setdefault((shape, port.link.mtu, port.link.offloads, port.lossy), _Probe(port, shape))
    return list(kinds.values())


def duration_ns(fabric: Fabric) -> int:
    return sum(3 * _ATTEMPTS * probe.linger_ns for probe in _probes(fabric))


def ops(fabric: Fabric) -> Iterator[bytes]:
    yield from even_out(fabric)
    for number, probe in enumerate(_probes(fabric) * _ATTEMPTS):
        yield op(
            "probe",
            task=number,
            node=fabric.nodes[probe.port.node],
            ifindex=probe.port.ifindex,
            peer=fabric.nodes[probe.port.peer.node],
            peer_ifindex=probe.port.peer.ifindex,
            single=probe.frame(1),
            train=probe.frame(probe.segments),
            count=probe.count,
            gap=round(probe.frame_ns / _OVERLOAD),
            linger=probe.linger_ns,
            doing="check the links",
            needs="af_packet",
        )


def read(fabric: Fabric, records: list[Record]) -> Iterator[LinkCheck]:
    probes = _probes(fabric)
    attempts = [_attempt(probe, number, records) for number, probe in enumerate(probes * _ATTEMPTS)]
    for number in range(len(probes)):
        yield min(attempts[number :: len(probes)], key=lambda check: check.fault is not None)


def _attempt(probe: _Probe, number: int, records: list[Record]) -> LinkCheck:
    mine = (r for r in records if r.type == RecordType.PROBE and r.id == number)
    arrivals = [struct.unpack("<3q", record.payload) for record in mine]
    arrivals = [arrival for arrival in arrivals if arrival[2] >= probe.port.link.frame_bytes]
    delay_s = (arrivals[0][1] - arrivals[0][0]) / 1e9 if arrivals else None
    rate_bps = _rate_bps(probe, arrivals[1:])
    fault = _fault(probe, rate_bps, delay_s)
    return LinkCheck(link=probe.port.direction, rate_bps=rate_bps, delay_s=delay_s, fault=fault)


def _rate_bps(probe: _Probe, arrivals: list[tuple[int, ...]]) -> float | None:
    wire_bytes = 0
    for _, time, length in reversed(arrivals):
        if wire_bytes >= _MEASURED_FRAMES * probe.wire_bytes and time < arrivals[-1][1]:
            return 8e9 * wire_bytes / (arrivals[-1][1] - time)
        wire_bytes += (length - _HEADERS_BYTES) // probe.mss * probe.port.link.frame_bytes
    return None


def _fault(probe: _Probe, rate_bps: float | None, delay_s: float | None) -> str | None:
    link = "the link from {} to {}".format(*probe.port.direction)
    asked_bps, asked_s = probe.shape.rate_bps, probe.shape.delay_ns / 1e9
    if delay_s is None:
        return f"{link} did not carry a packet of its MTU, {probe.port.link.mtu}"
    if abs(delay_s - asked_s) > DELAY_SLACK_S + DELAY_TOLERANCE * asked_s:
        return f"{link} delayed by {units.show(delay_s, 's')}, not {units.show(asked_s, 's')}"
    if asked_bps and abs((rate_bps or 0) / asked_bps - 1) > RATE_TOLERANCE:
        carried = units.show(rate_bps, "bit/s") if rate_bps else "too little to measure"
        return f"{link} carried {carried}, not {units.show(asked_bps, 'bit/s')}"
    return None
