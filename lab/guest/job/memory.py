"""Counts what the kernel holds between trials, for the `leak` check. Only virtual time has the patience."""

import re
from collections.abc import Iterator

from lab.evidence.block import Holdings
from lab.guest.job import records
from lab.guest.job.fabric import Fabric
from lab.guest.job.ops import ROOT_NODE, op, strings
from lab.guest.job.records import Record

_SETTLE_NS = 6 * 10**9  # kfree_rcu() gathers objects for 5 s
_DROPS = 8  # each spares what was used since the last, and the folders above it
_SOCKSTAT, _SOCKSTAT6 = "/proc/thread-self/net/sockstat", "/proc/thread-self/net/sockstat6"
CONNTRACK_COUNT = "/proc/sys/net/netfilter/nf_conntrack_count"
_SLABS, _ZONES, _MEMINFO = "/proc/slabinfo", "/proc/zoneinfo", "/proc/meminfo"
# Of /proc/meminfo: memory that is free, that slabinfo counts, or that holds the lab's own files and programs.
_ACCOUNTED = ("MemFree", "Slab", "Cached", "Buffers", "AnonPages", "PageTables", "KernelStack")


def census() -> bytes:
    """Empties the caches that can be emptied, so that what is left is in use, and counts it."""

    def write(path: str, value: int) -> bytes:
        return op("sysctl", node=ROOT_NODE, path=path, value=value, optional=True)

    quietly, dentries_and_inodes = 4, 2
    return b"".join(
        [
            op("sleep", lasting=_SETTLE_NS),
            write("/proc/sys/vm/drop_caches", quietly),
            write("/proc/sys/vm/drop_caches", dentries_and_inodes) * _DROPS,
            op("sleep", lasting=10**8),
            op("shrink-slabs", counts=_SLABS),
            write("/proc/sys/vm/stat_refresh", 1),
            op("read", node=ROOT_NODE, paths=strings((_MEMINFO, _ZONES, _SOCKSTAT))),
            op("report"),
        ]
    )


def read_census(frame: list[Record]) -> Holdings:
    files, found = records.files(frame, ROOT_NODE), Holdings()
    for name, active, _, size, *_ in map(str.split, files.get(_SLABS, "").splitlines()[2:]):
        found.objects[name], found.bytes[name] = int(active), int(active) * int(size)
    meminfo = {
        name: 1024 * int(kib) for name, kib in re.findall(r"(\w+): +(\d+) kB", files.get(_MEMINFO, ""))
    }
    managed_pages = sum(map(int, re.findall(r"managed +(\d+)", files.get(_ZONES, ""))))
    page_bytes = (
        1024 * round(meminfo["MemTotal"] / managed_pages / 1024) if meminfo and managed_pages else 4096
    )
    if meminfo:
        on_cpu_lists = page_bytes * sum(map(int, re.findall(r"count: +(\d+)", files.get(_ZONES, ""))))
        used = meminfo["MemTotal"] - on_cpu_lists - sum(meminfo.get(name, 0) for name in _ACCOUNTED)
        found.objects["pages"], found.bytes["pages"] = used // page_bytes, used
    for protocol, pages in re.findall(r"(TCP|UDP):.* mem (-?\d+)", files.get(_SOCKSTAT, "")):
        name = f"pages charged to {protocol}"
        found.objects[name], found.bytes[name] = int(pages), int(pages) * page_bytes
    return found


def _kept_nodes(fabric: Fabric) -> dict[str, int]:
    hosts = fabric.network.hosts
    return {node: fabric.nodes[node] for node in (*hosts, *map(fabric.machine, hosts))}


def keep(fabric: Fabric) -> Iterator[bytes]:
    """Keeps a trial's hosts after its end. A namespace that ends takes its sockets and conntrack along."""
    return (op("keep", node=node, path=f"/tmp/.node{node}") for node in _kept_nodes(fabric).values())


def revisit(fabric: Fabric) -> Iterator[bytes]:
    for node in _kept_nodes(fabric).values():
        yield op("rejoin", node=node, path=f"/tmp/.node{node}")
        yield op("read", node=node, paths=strings((_SOCKSTAT, _SOCKSTAT6, CONNTRACK_COUNT)))


def read_leftovers(frame: list[Record], fabric: Fabric) -> dict[str, int]:
    """What the kept hosts still have, under such names as "TCP sockets on server"."""
    left: dict[str, int] = {}
    for name, node in _kept_nodes(fabric).items():
        files = records.files(frame, node)
        sockets = files.get(_SOCKSTAT, "") + files.get(_SOCKSTAT6, "")
        for what, pattern in (
            ("TCP", r"TCP6?: inuse (\d+)"),
            ("TIME-WAIT", r" tw (\d+)"),
            ("UDP", r"UDP6?: inuse (\d+)"),
        ):
            left[f"{what} sockets on {name}"] = sum(map(int, re.findall(pattern, sockets)))
        left[f"conntrack entries on {name}"] = int(files.get(CONNTRACK_COUNT, 0))
    return {name: count for name, count in left.items() if count}
