"""Wall time: to the first trial, for a 15-minute stall, for a 32-node mesh, and for ten times the trials.

python -m benchmarks.speed
"""

import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.command import TCPLAB, tcplab
from lab import process, targets

SCENARIOS = """
from lab import *

def test_small(lab):
    transfer = Bulk(sender="server", receiver="client", size="1MB")
    lab.check(Bottleneck(), transfer, given=Finishes(), keeps=Goodput())

def test_stall(lab):
    upload = Bulk(sender="server", receiver="client", size="1.4MB", sending=Socket(sndbuf=8192))
    net = Bottleneck(queue="24KB", rtt="200us")
    lab.check(net, upload, given=Drops(), keeps=CompletionTime(), deadline="1000s", sample_every="5s")

def test_mesh(lab):
    connects = MeshConnect(size="8KB", backlog=128)
    lab.check(Mesh(32), connects, given=Finishes(), keeps=CompletionTime(), sample_every="1s")
"""


def first_trial_s(folder: Path, kernel: Path, cache: Path) -> float:
    """From launch until the first finished trial is on disk."""
    with tempfile.TemporaryDirectory() as results:
        argv: list[str | Path] = [TCPLAB, "run", folder, "-k", "small", "--target", kernel, "--no-cache"]
        started, quiet = time.monotonic(), subprocess.DEVNULL
        with process.spawn(
            [*argv, "--results", results], stdout=quiet, stderr=quiet, env={"XDG_CACHE_HOME": str(cache)}
        ) as lab:
            while not any(Path(results).glob("*/scenarios/*/*/trial-*.gz")):
                if lab.poll() is not None:
                    raise SystemExit(f"tcplab exited with {lab.returncode} before its first trial")
                time.sleep(0.01)
            return time.monotonic() - started


def main() -> None:
    stock = targets.distribution_kernel()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "test_speed.py").write_text(SCENARIOS)
        for state in ("cold", "with a snapshot"):
            took_s = first_trial_s(folder / "test_speed.py", targets.resolve(stock).kernel, folder / "cache")
            print(f"launch to the first trial, {state}: {took_s:.1f} s", flush=True)

        def run(name: str, target: str, trials: int) -> tuple[float, float]:
            arguments = "-k", name, "--target", target, "--trials", trials, "--results", folder, "--no-cache"
            answer = tcplab("run", folder / "test_speed.py", *arguments)
            return answer.seconds, answer.document["scenarios"][0]["metrics"][0]["candidate"][0]

        run("small", "fault:tcp-fragment", 1)  # so that neither a build nor a boot is timed
        print(
            "the tcp_fragment stall: {:.1f} s for {:.0f} s of guest time".format(
                *run("stall", "fault:tcp-fragment", 1)
            )
        )
        print(f"one trial of a 32-node mesh: {run('mesh', stock, 1)[0]:.1f} s")
        print(f"8 and 80 trials: {run('small', stock, 8)[0]:.1f} s and {run('small', stock, 80)[0]:.1f} s")


if __name__ == "__main__":
    main()
