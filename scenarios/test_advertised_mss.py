"""A server that has learned of a narrow link must ask its clients for segments that fit through it.

From Linux 6.12.111, the MSS in a SYN-ACK ignored the path MTU that the host had learned. A client behind a
firewall that drops ICMP has no other way to hear of it, so it connected, and its upload never arrived.
The fix is 564313447e54, which reverts "net: advertise TCP MSS from the configured MTU, not the learned
PMTU", in 6.12.118.
"""

import pytest

from lab import Bulk, Command, CompletionTime, Counted, Dumbbell, PathMtu, Socket

pytestmark = pytest.mark.full

NO_ICMP = "table ip firewall { chain inbound { type filter hook input priority 0; ip protocol icmp drop; }; }"
SOME_DATA = {"size": "50KB", "sending": Socket(nodelay=True)}


def test_upload_by_a_client_that_gets_no_icmp(lab):
    """A download teaches the server the path's MTU. Then a client that drops all ICMP uploads."""
    lab.check(
        Dumbbell(rtt="20ms", mtu=1400),
        Command("nft -f -", on="client", input=NO_ICMP),
        Bulk(name="download", sender="server", receiver="client", **SOME_DATA),
        Bulk(name="upload", sender="client", receiver="server", **SOME_DATA, at="500ms"),
        given=Counted("TcpRetransSegs", on="server"),
        keeps=CompletionTime(of="upload", tolerance="25%"),
        never=PathMtu,
        known_fault=True,
        sample_every="100ms",
    )


@pytest.mark.reproduction("advertised-mss")
def test_reproduction(lab):
    """A server asks for segments that it knows to be too large, and a client without ICMP hangs."""
    lab.reproduce_gate(
        test_upload_by_a_client_that_gets_no_icmp,
        broken="apt:linux-image-6.12.111+deb12-cloud-amd64:amd64=6.12.111-1~deb12u1",
        cured="apt:linux-image-6.12.118+deb12-cloud-amd64:amd64=6.12.118-1~deb12u1",
    )
