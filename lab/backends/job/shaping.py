"""The one way to shape a link: netem for delay, tbf under it for rate and queue, a classifier for loss."""

from collections.abc import Iterator
from dataclasses import dataclass

from lab import units
from lab.backends.job import netlink
from lab.backends.job.fabric import Fabric, Port
from lab.backends.job.ops import FILTER_FD, op
from lab.plan.network import Link

_NIC_QUEUE_BYTES = 2**30  # TCP small queues and socket buffers hold a sender back long before this
_SWITCH_QUEUE_PACKETS = 1000
# tbf cuts up a packet that exceeds its burst, and the guest's CPU cannot carry 10G in small pieces.
_LARGEST_BURST_BYTES = 128 * 1024
_BURST_S = 1e-3
_ETHTOOL_COMMANDS = {"tso": 0x1F, "gso": 0x24, "gro": 0x2C}


@dataclass(frozen=True, kw_only=True)
class Shape:
    rate_bps: float | None
    burst_bytes: int
    queue_bytes: int
    delay_ns: int


def shape_of(port: Port, link: Link) -> Shape:
    rate_bps = units.bits_per_second(link.rate) if port.shaped and link.rate else None
    burst_bytes = max(2 * link.frame_bytes, min(round((rate_bps or 0) / 8 * _BURST_S), _LARGEST_BURST_BYTES))
    queue_bytes = units.size_bytes(link.queue or _SWITCH_QUEUE_PACKETS * link.frame_bytes)
    return Shape(
        rate_bps=rate_bps,
        burst_bytes=units.size_bytes(link.burst or burst_bytes),
        queue_bytes=_NIC_QUEUE_BYTES if port.on_host else queue_bytes,
        delay_ns=port.delays * units.nanoseconds(link.delay),
    )


def configure(fabric: Fabric, port: Port, message: bytes, doing: str, needs: str = "") -> bytes:
    doing = f"{doing} on the link from {port.direction[0]} to {port.direction[1]}"
    return op("netlink", node=fabric.nodes[port.node], message=message, doing=doing, needs=needs)


def qdiscs(fabric: Fabric, port: Port, link: Link, *, change: bool = False) -> Iterator[bytes]:
    shape = shape_of(port, link)
    if port.delays:
        message = netlink.netem(port.ifindex, shape.delay_ns, change=change)
        yield configure(fabric, port, message, "set the delay", "sch_netem")
    if shape.rate_bps:
        message = netlink.tbf(
            port.ifindex,
            netlink.DELAY_HANDLE | 1 if port.delays else netlink.ROOT,
            rate_bps=shape.rate_bps,
            burst_bytes=shape.burst_bytes,
            queue_bytes=shape.queue_bytes,
            change=change,
        )
        yield configure(fabric, port, message, "set the rate", "sch_tbf")


def offload(fabric: Fabric, port: Port, feature: str, *, on: bool) -> bytes:
    return op(
        "offload",
        node=fabric.nodes[port.node],
        device=port.device,
        command=_ETHTOOL_COMMANDS[feature],
        on=on,
        doing=f"turn {feature} {'on' if on else 'off'} at {port.node}",
    )


def hooks(fabric: Fabric, port: Port) -> bytes:
    return configure(fabric, port, netlink.clsact(port.ifindex), "add hooks for loss", "sch_ingress")


def dropper(fabric: Fabric, port: Port, hook: int, priority: int, code: bytes) -> Iterator[bytes]:
    yield op("filter", code=code, doing="load the classifier that drops packets", needs="CONFIG_BPF_SYSCALL")
    message = netlink.add_filter(port.ifindex, hook, priority, FILTER_FD)
    yield configure(fabric, port, message, "drop packets", "cls_bpf")
