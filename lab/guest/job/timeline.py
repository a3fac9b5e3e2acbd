"""Loss and events as operations: those that prepare a trial, and those that follow its clock."""

from collections.abc import Iterator
from functools import partial
from random import Random

from lab import units
from lab.guest.job import classifiers, commands, netlink, shaping, wiring
from lab.guest.job.fabric import Fabric, LinkOptions
from lab.guest.job.ops import op
from lab.guest.job.paths import tunnel_device
from lab.plan.events import AnyEvent, Blackout, Capture, ChangeLink, Command, Offloads, SendFailures, Sysctl
from lab.plan.network import ETHERNET_HEADER_BYTES
from lab.plan.plan import Plan
from lab.plan.workloads import Program

_LOSS_PRIORITY = 1
_FIRST_EVENT_PRIORITY = 2


def fabric_for(plan: Plan, options: LinkOptions) -> Fabric:
    link = plan.network.link
    return Fabric(
        plan.network,
        options,
        relayed=[link(event.link) for event in plan.events if isinstance(event, Blackout)],
        delayed=[link(event.link) for event in plan.events if isinstance(event, ChangeLink) and event.delay],
        paths=plan.paths,
    )


class Timeline:
    def __init__(self, plan: Plan, fabric: Fabric) -> None:
        self._plan, self._fabric = plan, fabric
        self._links = {link: link for link in plan.network.links}  # as planned, then as last changed
        self._steps: list[tuple[int, list[bytes]]] = []  # at -1 for before the clock starts
        events = sorted(plan.events, key=self._time)
        for priority, event in enumerate(events, start=_FIRST_EVENT_PRIORITY):
            self._steps.append((self._time(event), list(self._ops(event, priority))))
            if isinstance(event, Blackout):
                end = self._time(event) + units.nanoseconds(event.lasting)
                self._steps.append((end, list(self._end_blackout(event, priority))))
        self._steps.sort(key=lambda step: step[0])

    @staticmethod
    def _time(event: AnyEvent) -> int:
        return -1 if event.at is None else units.nanoseconds(event.at)

    def preparation(self, random: Random) -> Iterator[bytes]:
        fabric, network = self._fabric, self._plan.network
        events = (event for event in self._plan.events if isinstance(event, SendFailures))
        failing = [nic for event in events for host in event.hosts(network) for nic in fabric.nics(host)]
        for port in fabric.ports:
            if port.lossy or port in failing:
                yield shaping.hooks(fabric, port)
            loss = port.link.loss
            if port.lossy and loss and loss.toward in (None, port.direction[0]):
                if loss.share:
                    code = classifiers.random_share(units.fraction(loss.share), int(random.random() * 2**32))
                elif loss.above:
                    code = classifiers.longer_than(units.size_bytes(loss.above) + ETHERNET_HEADER_BYTES)
                else:
                    code = classifiers.numbered_segments(loss.segments, ipv6=network.ipv6)
                yield from shaping.classifier(fabric, port, netlink.INGRESS, _LOSS_PRIORITY, code)
        yield from (each for time, ops in self._steps if time < 0 for each in ops)

    def events(self) -> Iterator[bytes]:
        for time, ops in self._steps:
            if time >= 0:
                yield op("wait-until", at=time)
                yield from ops

    def _ops(self, event: AnyEvent, priority: int) -> Iterator[bytes]:
        fabric, network = self._fabric, self._plan.network
        hosts = event.hosts(network)
        nics = [port for host in hosts for port in fabric.nics(host)]
        match event:
            case Command():
                yield from commands.of_event(self._plan, fabric, event)
            case Sysctl():
                nodes = [fabric.nodes[node] for node in dict.fromkeys((*hosts, *map(fabric.machine, hosts)))]
                local = event.on is not None or event.at is not None
                yield from (
                    wiring.pin(node, *setting, local=local)
                    for node in nodes
                    for setting in event.settings.items()
                )
            case Offloads():
                for feature, on in event.changes.items():
                    yield from (shaping.offload(fabric, nic, feature, on=on) for nic in nics)
            case SendFailures():
                code = classifiers.one_packet_after_each(units.size_bytes(event.every), ipv6=network.ipv6)
                for nic in nics:
                    yield from shaping.classifier(fabric, nic, netlink.EGRESS, priority, code)
            case Capture():
                yield from (each for host in hosts for each in self._capture(event, host))
            case ChangeLink():
                link = network.link(event.link)
                self._links[link] = event.applied_to(self._links[link])
                for port in fabric.ports:
                    if port.link == link:
                        yield from shaping.qdiscs(fabric, port, self._links[link], change=True)
            case Blackout():
                for port in fabric.ports:
                    if port.lossy and port.link == network.link(event.link):
                        yield from shaping.classifier(
                            fabric, port, netlink.INGRESS, priority, classifiers.everything()
                        )

    def _capture(self, capture: Capture, host: str) -> Iterator[bytes]:
        fabric, network = self._fabric, self._plan.network
        about = {"doing": "capture packets", "needs": "af_packet"}
        start = partial(op, "capture", node=fabric.nodes[host], limit=capture.packets, **about)
        ports = fabric.ports_of(host)
        if capture.inside and fabric.tunnels and fabric.machine(host) == host:
            peers = (at for at, peer in enumerate(network.hosts) if peer != host)
            yield from (start(device=tunnel_device(len(fabric.tunnels), peer)) for peer in peers)
        else:
            yield from (start(ifindex=port.ifindex) for port in ports)
        may_call_itself = any(
            each.hosts(network).count(host) > (0 if isinstance(each, Program) else 1)
            for each in self._plan.workloads
        )
        if may_call_itself or not ports:
            yield start(ifindex=wiring.LOOPBACK_IFINDEX)

    def _end_blackout(self, blackout: Blackout, priority: int) -> Iterator[bytes]:
        for port in self._fabric.ports:
            if port.lossy and port.link == self._plan.network.link(blackout.link):
                message = netlink.remove_filter(port.ifindex, netlink.INGRESS, priority)
                yield shaping.configure(self._fabric, port, message, "end the blackout")
