"""A firewall's limit on connections must leave a host alone that is far below it.

From Linux 6.1.160, connlimit did not count a connection that conntrack had already confirmed, such as one
that the host itself opened. It took the count of 0 for an error, and dropped the packet, so the host's
second connection to a peer hung. The fix is c8b6f36f7669 ("netfilter: nf_conncount: prevent connlimit drops
for early confirmed ct"), in 6.1.178 and 6.12.97. It closed Debian bug 1130336.
"""

import platform

import pytest

from lab import Bottleneck, Command, CompletionTime, Counted, DeadPath, Requests

pytestmark = pytest.mark.full

# nftables' own `ct count` is other code, so this takes iptables and its plugins.
LIMIT = Command(
    "iptables-nft -A INPUT -m connlimit --connlimit-above 100 -j DROP",
    on="client",
    include=[
        f"/usr/lib/{platform.machine()}-linux-gnu/xtables/libxt_{name}.so"
        for name in ("connlimit", "standard")
    ],
)


def test_connections_below_the_limit(lab):
    """A host that allows each peer 100 connections opens 5 to a server, one after the other."""
    lab.check(
        Bottleneck(rtt="10ms"),
        LIMIT,
        Requests(client="client", server="server", count=1, repeat=5, think="50ms"),
        given=Counted("TcpPassiveOpens"),
        keeps=CompletionTime(tolerance="25%"),
        never=DeadPath,
        known_fault=True,
        sample_every="100ms",
    )


@pytest.mark.reproduction("connlimit-drops")
def test_reproduction(lab):
    """Behind an iptables connlimit rule, a host's second connection to a server is never answered."""
    lab.reproduce_gate(
        test_connections_below_the_limit,
        broken="apt:linux-image-6.1.0-50-cloud-amd64:amd64=6.1.176-1",
        cured="apt:linux-image-6.1.0-52-cloud-amd64:amd64=6.1.180-1",
    )
