"""Now and then a send fails for want of a buffer. Nothing was lost, so the window must not collapse."""

import pytest

from lab import (
    Bottleneck,
    Bulk,
    CwndCollapse,
    Goodput,
    Offloads,
    Retransmits,
    SendFailures,
    SendsFailed,
    Socket,
    Sysctl,
)

BROKEN, WORKAROUND, STOCK = "fault:enobufs-collapse", "fault:enobufs-workaround", "fault:none"
FAILURES = SendFailures(every="400KB", on="server")
TRACED = {"given": SendsFailed(at_least=5), "sample_every": "1ms"}  # four samples in a round trip


def clean_path(mtu=1500):
    return Bottleneck(fast="10Gbit", slow="10Gbit", rtt="4ms", mtu=mtu)


def stream(**options):
    return Bulk(sender="server", receiver="client", size="4MB", receiving=Socket(rcvbuf="200KB"), **options)


def test_window_survives_failed_sends(lab):
    """One stream on a clean path, whose NIC refuses a packet after every 400 KB."""
    lab.check(
        clean_path(),
        stream(),
        FAILURES,
        keeps=Goodput(tolerance="25%"),  # where in a flight each failure lands decides much
        never=CwndCollapse,
        **TRACED,
    )


@pytest.mark.reproduction("enobufs-collapse")
def test_reproduction(lab):
    """Synthetic, after a FreeBSD bug: each failed send resets the congestion window to one segment."""

    def arm(name, kernel, *steps, mtu=1500):
        expected = {"shows" if kernel == BROKEN else "never": CwndCollapse}
        return lab.arm(name, clean_path(mtu), *steps, FAILURES, kernel=kernel, **expected, **TRACED)

    def after_a_lossy_connection(remembered):
        return (
            Sysctl(
                {
                    "net.ipv4.tcp_no_metrics_save": int(not remembered),
                    "net.ipv4.tcp_no_ssthresh_metrics_save": 0,
                }
            ),
            stream(repeat=2),
        )

    lab.reproduce(
        CwndCollapse,
        broken=arm("cwnd = 1", BROKEN, stream()),
        cured=arm("cwnd - 1, their workaround", WORKAROUND, stream()),
        others=[
            arm("stock Linux", STOCK, stream()),
            arm("MTU 9000, broken", BROKEN, stream(), mtu=9000),
            arm("MTU 9000, workaround", WORKAROUND, stream(), mtu=9000),
            arm("MTU 9000, stock", STOCK, stream(), mtu=9000),
            arm(
                "GRO on in mid-stream",
                BROKEN,
                stream(),
                Offloads(on="server", tso=False),
                Offloads(on="client", gro=True, at="50ms"),
            ),
            arm("two connections, remembered", BROKEN, *after_a_lossy_connection(True)),
            arm("two connections, forgotten", BROKEN, *after_a_lossy_connection(False)),
        ],
        measure=[Goodput(), Retransmits()],
    )
