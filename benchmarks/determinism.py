"""Do fresh runs with one seed store the same bytes, whatever --jobs is and however busy the host?

Every run has an empty cache, so it also downloads and boots the kernel anew.

    python -m benchmarks.determinism [--target T] [--runs N]
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.command import tcplab
from lab import cache, process, targets

SCENARIOS = "sack_off or tcp_fragment or splice_stall"  # iperf3 at a full queue, scripted loss, splice()
SPIN = [sys.executable, "-c", "while True: pass"]


def fingerprint(target: str, seed: int, jobs: int, spinners: int) -> tuple[str, int]:
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as load:
        for _ in range(spinners):
            load.enter_context(process.spawn(SPIN, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
        arguments = "-k", SCENARIOS, "--suite", "quick", "--seed", seed, "--jobs", jobs, "--results", scratch
        answer = tcplab("run", "--target", target, *arguments, env={"XDG_CACHE_HOME": scratch})
        trials = sorted(Path(answer.document["run"]).glob("scenarios/*/*/trial-*"))
        return cache.key(*(trial.read_bytes() for trial in trials)), len(trials)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", help="by default this distribution's kernel")
    parser.add_argument("--runs", type=int, default=10)
    asked = parser.parse_args()
    target, runs, prints = asked.target or targets.distribution_kernel(), asked.runs, []
    for run in range(runs):
        jobs, spinners = 1 + run % 3, 2 * (run % 4 == 3)
        prints.append(fingerprint(target, 1, jobs, spinners))
        print(f"--jobs {jobs}, {spinners} busy loops: {prints[-1][1]} trials, {prints[-1][0]}", flush=True)
    same = prints.count(prints[0])
    print(f"{same} of {runs} runs are identical")
    return int(same < runs or not prints[0][1])


if __name__ == "__main__":
    sys.exit(main())
