"""TCP segments from a capture, read with scapy."""

import io
from collections.abc import Iterator
from dataclasses import dataclass

_OPTION_NAMES = {"MSS": "mss", "SAckOK": "sack", "Timestamp": "ts", "WScale": "wscale"}


@dataclass(frozen=True, kw_only=True, slots=True)
class Segment:
    time_s: float
    source: str
    destination: str
    flags: str
    seq: int
    ack: int
    window: int  # as on the wire, before scaling
    payload_bytes: int
    options: tuple[str, ...]


def endpoint(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def read_segments(pcap: bytes) -> Iterator[Segment]:
    # Importing scapy takes most of a second, and most runs have no capture.
    from scapy.layers.inet import IP, TCP
    from scapy.layers.inet6 import IPv6
    from scapy.utils import PcapReader

    with PcapReader(io.BytesIO(pcap)) as packets:  # type: ignore[arg-type]
        for packet in packets:
            if TCP not in packet:
                continue
            tcp = packet[TCP]
            ip = packet[IP] if IP in packet else packet[IPv6]
            headers_bytes = len(packet) - len(ip) + (4 * ip.ihl if IP in packet else 40) + 4 * tcp.dataofs
            yield Segment(
                time_s=float(packet.time),
                source=endpoint(ip.src, tcp.sport),
                destination=endpoint(ip.dst, tcp.dport),
                flags=str(tcp.flags),
                seq=tcp.seq,
                ack=tcp.ack,
                window=tcp.window,
                payload_bytes=(packet.wirelen or len(packet)) - headers_bytes,
                options=tuple(_OPTION_NAMES[name] for name, _ in tcp.options if name in _OPTION_NAMES),
            )
