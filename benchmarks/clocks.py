"""The same scenarios in virtual and in real time: each one's figure, and its spread over repeated runs.

    python -m benchmarks.clocks --runs 5

`virtual` and `vm` boot the same kernel. `mininet` has this machine's. All use Reno, the one congestion
control that every kernel lets a namespace choose.
"""

import argparse
import os
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.command import tcplab
from lab import targets, units

SCENARIOS = (
    "line_rate::1g",
    "line_rate::10g",
    "sack_off::fast_sender_fills_a_slow_link",
    "slow_start::first_response[100KB]",
    "delayed_acks::write_write_read[nagle]",
    "recovery_timers::lossy_requests[loss_probe]",
)


def _cell(runs: list[dict[str, Any]]) -> str:
    """Each run gives the median of its first metric. Shown are the median of those, and their range."""
    metrics = [run["metrics"][0] for run in runs if run["metrics"]]
    measured = [[value for value in metric["candidate"] if value is not None] for metric in metrics]
    medians = [median(values) for values in measured if values]
    if not medians:
        return "not measured"
    middle = median(medians)
    shown = f"{units.show(middle, metrics[0]['unit'])}, spread {(max(medians) - min(medians)) / middle:.1%}"
    undecided = sum(run["verdict"] != "pass" for run in runs)
    return shown + (f" ({undecided} of {len(runs)} no pass)" if undecided else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--backends", nargs="+", default=["virtual", "mininet", "vm"])
    parser.add_argument("-k", default=" or ".join(SCENARIOS))
    options = parser.parse_args()

    results: dict[str, dict[str, list[dict[str, Any]]]] = {}
    loads = []
    with tempfile.TemporaryDirectory() as folder:
        (reno := Path(folder, "reno.conf")).write_text("net.ipv4.tcp_congestion_control = reno\n")
        for seed in range(1, options.runs + 1):
            for backend in options.backends:
                target = "host" if backend == "mininet" else targets.distribution_kernel()
                answer = tcplab(
                    *("run", "--backend", backend, "--target", target, "--sysctl", reno, "--suite", "full"),
                    *("-k", options.k, "--seed", seed, "--trials", options.trials, "--results", folder),
                )
                if "error" in answer.document:
                    raise SystemExit(answer.document["error"])
                loads.append(os.getloadavg()[0])
                for scenario in answer.document["scenarios"]:
                    results.setdefault(scenario["id"], {}).setdefault(backend, []).append(scenario)

    print(f"| scenario | {' | '.join(options.backends)} |\n|---|{'---|' * len(options.backends)}")
    for name, by_backend in results.items():
        print(f"| `{name}` | {' | '.join(map(_cell, by_backend.values()))} |")
    print(f"\nload average after each run: {min(loads):.1f} to {max(loads):.1f}, on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
