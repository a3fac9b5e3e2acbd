"""Commands that routers and hosts really run. Each stays within its network namespace.

If the baseline lacks one, the search goes without it. None drops at random, as twins would then differ:
that rules out RED, PIE, and a cake that overflows.
"""

import re

from lab import units
from lab.plan.events import Command
from lab.plan.network import Network

_QUEUES = (
    "fq_codel ce_threshold 1ms",
    "fq_codel limit 40 memory_limit 200kb",
    "fq_codel target 1ms interval 20ms quantum 300",
    "fq_codel noecn",
    "fq",
    "fq limit 60 flow_limit 20",
    "cake besteffort",
    "cake diffserv4 ack-filter",
    "cake dual-dsthost nat",
    "codel",
    "sfq",
    "prio",
    "pfifo_fast",
    "pfifo_head_drop limit 40",
)
_FORWARD = "nft 'table inet edge {{ chain c {{ type filter hook forward priority 0; {}; }}; }}'"
_RULES = {
    "an MSS clamp": "tcp flags syn / syn,rst tcp option maxseg size set 1200",
    "an MSS clamp by the route": "tcp flags syn / syn,rst tcp option maxseg size set rt mtu",
    "a stateful router": "ct state invalid drop",
    "SACK stripped": "reset tcp option sack-perm",
    "timestamps stripped": "tcp flags & syn != 0 reset tcp option timestamp",
    "DSCP rewritten": "ip dscp set cs1; ip6 dscp set cs1",
    "ECN bleached": "ip ecn set not-ect; ip6 ecn set not-ect",
    "a rate limit": "limit rate over 2 mbytes/second drop",
    "a connection limit": "ct state new ct count over 100 drop",
}
_ROUTE_OPTIONS = ("initcwnd 2", "initcwnd 40", "initrwnd 40", "quickack 1", "rto_min 20ms", "mtu lock 1300")

_ON_ANY_NODE = {queue: f"tc qdisc replace $queue_peer {queue}" for queue in _QUEUES}
_ON_A_SWITCH = {name: _FORWARD.format(rule) for name, rule in _RULES.items()} | {
    "masquerading": "nft 'table inet edge { chain nat { type nat hook postrouting priority 100; "
    "oifname $dev_peer masquerade; }; }'",
    "a flowtable": "nft 'table inet edge { flowtable f { hook ingress priority 0; "
    "devices = { eth0, eth1 }; }; chain c { type filter hook forward priority 0; flow add @f; }; }'",
}
_ON_A_HOST = {option: f"ip route replace $peer dev eth0 {option}" for option in _ROUTE_OPTIONS}
_NAMES = {lines: name for kind in (_ON_ANY_NODE, _ON_A_SWITCH, _ON_A_HOST) for name, lines in kind.items()}
_PEER = re.compile(r"\$(queue_|dev_|)\w+")


def recipes(network: Network) -> list[Command]:
    """Each recipe in each place where it tells: at the slowest link, or on a route between its hosts."""
    if not network.links:
        return []
    slowest = min(network.links, key=lambda link: units.bits_per_second(link.rate or "1Tbit"))
    ways = (slowest.ends, slowest.ends[::-1])
    routed = [way for way in ways if way[0] in network.switches]
    ends = (network.hosts[0], network.hosts[-1])
    places = ((_ON_ANY_NODE, ways), (_ON_A_SWITCH, routed), (_ON_A_HOST, (ends, ends[::-1])))
    return [
        Command(lines.replace("peer", peer), on=node)
        for kind, its_ways in places
        for node, peer in its_ways
        for lines in kind.values()
    ]


def name_of(command: Command) -> str | None:
    """If it is a recipe."""
    return _NAMES.get(_PEER.sub(r"$\1peer", command.lines))
