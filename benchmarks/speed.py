"""Wall time: to the first trial beside virtme-ng, for a stall, a 32-node mesh and ten times the trials.

apt-get install udev busybox-static kmod && pip install virtme-ng
python -m benchmarks.speed
"""

import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.command import TCPLAB, tcplab
from lab import process, targets

GENERIC = "apt:linux-image-amd64"  # virtme-ng cannot boot the cloud kernel, which lacks 9p
REPEATS = 3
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


def virtme_s(kernel: Path) -> float:
    """To boot and exit."""
    argv: list[str | Path] = ["vng", "--run", kernel, "--disable-kvm", "--force-9p", "--", "true"]
    started = time.monotonic()
    process.run(argv, timeout_s=600, env={"PATH": f"{TCPLAB.parent}:{os.environ['PATH']}"})
    return time.monotonic() - started


def side_by_side(folder: Path) -> None:
    generic, root = targets.resolve(GENERIC), folder / "generic"
    shutil.copytree(generic.kernel.parents[1], root, symlinks=True)
    process.run(["depmod", "-b", root, generic.release], timeout_s=600)
    kernel, scenarios = root / "boot" / generic.kernel.name, folder / "test_speed.py"
    rounds = [
        [virtme_s(kernel), *(first_trial_s(scenarios, kernel, folder / f"cache-{n}") for _ in range(2))]
        for n in range(REPEATS)
    ]
    peer_s, cold_s, warm_s = map(statistics.median, zip(*rounds, strict=True))
    print(f"virtme-ng boots and exits {generic.release}: {peer_s:.1f} s")
    for state, took_s in (("cold", cold_s), ("with a snapshot", warm_s)):
        print(f"launch to the first trial, {state}: {took_s:.1f} s, or 1/{peer_s / took_s:.1f}", flush=True)


def main() -> None:
    stock = targets.distribution_kernel()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "test_speed.py").write_text(SCENARIOS)
        side_by_side(folder)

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
