"""Time and memory of `tcplab diagnose` on long captures, beside tshark counting the same retransmits.

.venv/bin/python benchmarks/captures.py [PACKETS...]
"""

import json
import struct
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from lab import process

TCPLAB = Path(sys.executable).with_name("tcplab")
MSS = 1460
PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"
)
_Packet = tuple[int, bool, int, int, int, int]  # client, whether toward it, seq, ack, flags, payload


def transfers() -> Iterator[_Packet]:
    """100 connections take turns: two segments, then their ACK. Every 50th turn resends one."""
    for turn in range(10**9):
        for client in range(100):
            sent = 2 * MSS * turn
            yield client, True, sent, 1, 0x10, MSS
            yield client, True, sent + MSS, 1, 0x18, MSS
            if turn % 50 == 49:
                yield client, True, sent, 1, 0x10, MSS
            yield client, False, 1, sent + 2 * MSS, 0x10, 0


def flood() -> Iterator[_Packet]:
    """The worst case for memory: each packet opens a connection."""
    return ((client, False, 0, 0, 0x02, 0) for client in range(10**9))


def write(path: Path, packets: Iterator[_Packet], count: int) -> None:
    with path.open("wb") as file:
        file.write(struct.pack("<IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 96, 1))
        for number, (client, toward, seq, ack, flags, size) in zip(range(count), packets, strict=False):
            ends = [(0xC6120001, 80), (0xC6130000 + client // 1000, 1024 + client % 1000)]
            (source, sport), (destination, dport) = ends if toward else ends[::-1]
            frame = bytes(12) + b"\x08\x00"
            frame += struct.pack(
                "!BxHHHBBHII", 0x45, 40 + size, number % 2**16, 0, 64, 6, 0, source, destination
            )
            frame += struct.pack("!HHIIBBH4x", sport, dport, seq, ack, 0x50, flags, 65535)
            file.write(struct.pack("<4I", *divmod(10 * number, 10**6), len(frame), len(frame) + size) + frame)


def measure(*argv: str | Path) -> tuple[str, str]:
    """Its output, and its cost."""
    started = time.monotonic()
    done = process.run([sys.executable, "-c", PEAK, *argv], timeout_s=1800)
    return (
        done.stdout,
        f"{time.monotonic() - started:.1f} s, {int(done.stderr.split()[-1]) * 1024 / 1e6:.0f} MB",
    )


def main() -> None:
    print("| capture | packets | tcplab | tshark | retransmits, tcplab and tshark |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "capture.pcap"
        for make in (transfers, flood):
            for count in map(int, sys.argv[1:] or ("250000", "500000", "1000000")):
                write(path, make(), count)
                document, ours = measure(TCPLAB, "diagnose", "--json", path)
                resent = "tcp.analysis.retransmission or tcp.analysis.out_of_order"
                rows, theirs = measure(
                    "tshark", "-nr", path, "-Y", resent, "-T", "fields", "-e", "frame.number"
                )
                counts = f"{json.loads(document)['files'][0]['facts']['retransmits']} and {len(rows.split())}"
                print(f"| {make.__name__} | {count:,} | {ours} | {theirs} | {counts} |", flush=True)


if __name__ == "__main__":
    main()
