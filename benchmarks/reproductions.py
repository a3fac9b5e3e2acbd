"""On how many seeds does each case reproduce, and does a cured arm ever show a signature?

python -m benchmarks.reproductions [SEEDS] [CASE...]
"""

import sys
import tempfile
from statistics import median

from benchmarks.command import tcplab


def main(seeds: int, cases: list[str]) -> int:
    missed = False
    for case in cases or [each["name"] for each in tcplab("reproduce").document["cases"]]:
        with tempfile.TemporaryDirectory() as results:
            answers = [
                tcplab("reproduce", case, "--brief", "--seed", seed, "--results", results, "--no-cache")
                for seed in range(1, seeds + 1)
            ]
        reproduced = sum(answer.exit_code == 0 for answer in answers)
        tainted = sum(bool(answer.document["cured"]["findings"]) for answer in answers)
        complete = sum(not answer.document["broken"]["surprises"] for answer in answers)
        print(
            f"{case}: reproduced on {reproduced} of {seeds} seeds, {complete} with every further signature; "
            f"a cured arm had a finding on {tainted}; median {median(a.seconds for a in answers):.0f} s",
            flush=True,
        )
        missed |= reproduced < 0.95 * seeds or tainted > 0
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 20, sys.argv[2:]))
