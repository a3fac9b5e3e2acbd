"""Where the packets do not tell why, an explanation starts with what moved."""

from types import SimpleNamespace

import pytest

from lab.analysis.explain.explanation import Divergence, Explanation
from lab.run.explain.summary import summary

MOVED = ["guest instructions: 5 -> 6", "IpReasmFails: 0 -> 120"]


@pytest.mark.parametrize(
    ("parting", "said"),
    [
        (None, "The packets are the same. What moved most is " + "; ".join(MOVED) + "."),
        (
            Divergence(summary="Little.", seed=1, slight=True),
            f"Little. What moved most is {'; '.join(MOVED)}.",
        ),
        (Divergence(summary="It waits.", seed=1), "It waits."),
    ],
)
def test_counters_stand_in_for_packets(parting, said):
    verdict = SimpleNamespace(findings=[], moved=MOVED, reasons=["slower"])
    failing = SimpleNamespace(verdict=verdict, checks={"work"}, plan=SimpleNamespace(workloads=()))
    assert summary(failing, Explanation(id="a", summary="", divergence=parting), "", compared=True) == said
