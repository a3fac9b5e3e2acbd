"""What the lab does to hosts and links: at a time on the timeline, or with `at=None` before it starts."""

import re
from typing import Any

from msgspec.structs import asdict

from lab import units
from lab.plan.network import Link, LinkEnds, Network
from lab.plan.part import Part
from lab.units import Duration, Rate, Size


class Event(Part, frozen=True, kw_only=True):
    at: Duration | None = None

    def hosts(self, network: Network) -> tuple[str, ...]:
        return ()


class HostEvent(Event, frozen=True, kw_only=True):
    on: str | None = None  # a host; by default all of them

    def hosts(self, network: Network) -> tuple[str, ...]:
        return (self.on,) if self.on else network.hosts


class Sysctl(HostEvent, frozen=True):
    """Pins settings, over the target's own. Pin only what the scenario is about."""

    settings: dict[str, str | int]

    def __post_init__(self) -> None:
        for key in self.settings:
            self.require(re.fullmatch(r"[\w-]+(\.[\w*-]+)+", key), f"{key!r} is not a sysctl's dotted name")


class Offloads(HostEvent, frozen=True, kw_only=True):
    """Turns offloads of a host's NICs on or off, as `ethtool -K` does."""

    tso: bool | None = None
    gso: bool | None = None
    gro: bool | None = None

    def __post_init__(self) -> None:
        self.require((self.tso, self.gso, self.gro) != (None, None, None), "set tso, gso or gro")


class SendFailures(HostEvent, frozen=True, kw_only=True):
    """A host's NIC refuses a packet after `every` so many bytes, as if out of buffers. TCP is told."""

    every: Size

    def __post_init__(self) -> None:
        self.require_within(
            "every", units.size_bytes(self.every), 70_000, 2**30, " bytes"
        )  # above one GSO packet


class ChangeLink(Event, frozen=True):
    """Gives a link another rate or delay."""

    link: LinkEnds
    rate: Rate | None = None
    delay: Duration | None = None

    def __post_init__(self) -> None:
        self.require(self.at is not None, "it needs a time: at=...")
        self.require(self.rate is not None or self.delay is not None, "give a rate or a delay")

    def applied_to(self, link: Link) -> Link:
        changes: dict[str, Any] = {"rate": self.rate or link.rate, "delay": self.delay or link.delay}
        return Link(**asdict(link) | changes)


class Blackout(Event, frozen=True):
    """A link drops everything, in both directions, for `lasting`."""

    link: LinkEnds
    lasting: Duration

    def __post_init__(self) -> None:
        self.require(self.at is not None, "it needs a time: at=...")
        self.require(units.seconds(self.lasting) > 0, "lasting must be above 0")


class Capture(HostEvent, frozen=True, kw_only=True):
    """Keeps the headers of the first `packets` packets that a host sends or receives."""

    packets: int = 20_000

    def __post_init__(self) -> None:
        self.require(self.at is None, "a capture runs for the whole trial, and takes no time")
        self.require_within("packets", self.packets, 1, 300_000)


AnyEvent = Sysctl | Offloads | SendFailures | ChangeLink | Blackout | Capture
