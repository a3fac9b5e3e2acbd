"""The kernel logged a WARNING, a BUG or an oops."""

import re

from lab.evidence.trial import Trial
from lab.signatures.signature import Sighting, Signature

_ALARM = re.compile(r"WARNING: (CPU|\S+:\d+ at)|BUG:|kernel BUG at|Oops|general protection fault|UBSAN:")
_CONTEXT_LINES = 20


def complaints(trial: Trial) -> set[str]:
    """Each alarm without its numbers, which differ from build to build."""
    return {
        re.sub(r"0x[0-9a-f]+|\b[0-9a-f]*\d[0-9a-f]*\b", "", line)
        for line in trial.kernel_log
        if _ALARM.search(line)
    }


def detect(trial: Trial) -> Sighting | None:
    for at, line in enumerate(trial.kernel_log):
        if _ALARM.search(line):
            return Sighting(
                f"the kernel logged: {line}", {"log": list(trial.kernel_log[at : at + _CONTEXT_LINES])}
            )
    return None


SIGNATURE = Signature(
    name="kernel-warning",
    advice="This is a kernel bug, whatever the throughput. The trial's file has the whole log.",
    detect=detect,
)
