"""Does the gate fail real Debian images with one harmful change, name it, and pass harmless ones?

    python -m benchmarks.images FOLDER [--full] [NAME...]

The images are built in FOLDER, and kept there: 15 GB in all. Without --full, the gate runs only the
scenarios in `SCENARIOS`. The images with ufw need ovmf.
"""

import json
import resource
import sys
import tempfile
from pathlib import Path

from benchmarks.command import tcplab
from benchmarks.image_variants import VARIANTS, build
from lab import images

SCENARIOS = "line_rate or slow_start or path_mtu or (sack_off and not ipv6) or (test_cost and send)"
# What the verdict of each harmful image must name.
HARMFUL = {
    "sack-by-unit": "/etc/systemd/system/tune.service:3",
    "sack-by-tuned": "/etc/tuned/site/tuned.conf:4",
    "sack-by-cloud-init": "/etc/cloud/cloud.cfg.d/60-net.cfg:2",
    "initcwnd": "/etc/systemd/network/50-wired.network:9",
    "offloads-off": "/etc/udev/rules.d/90-nic.rules:1",
    "offloads-by-networkmanager": "/wired.nmconnection:",
    "shaper": "/etc/rc.local:2",
    "mss-clamp": "/etc/nftables.conf:14",
    "icmp-dropped": "/etc/nftables.conf:5",
    "no-root": "does not exist",
    "arm64-sack-by-unit": "/etc/systemd/system/tune.service:3",
}
HARMLESS = ("rebuilt", "new-package", "another-port", "ufw-another-port", "arm64-new-package")


def _cpu_s() -> float:
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def _ready(name: str, folder: Path) -> Path:
    image, said, started = build(name, folder), list[str](), _cpu_s()
    images.resolve(str(image), say=said.append)
    print(
        f"{name}: {'booted' if said else 'from the cache'} in {_cpu_s() - started:.1f} s of CPU", flush=True
    )
    return image


def _is_judged_rightly(name: str, folder: Path, *, full: bool) -> bool:
    baseline, candidate = (_ready(each, folder) for each in (VARIANTS[name].base or "plain", name))
    with tempfile.TemporaryDirectory() as results:
        options = ("--results", results, *(() if full else ("-k", SCENARIOS)), *["-x"] * (name in HARMFUL))
        answer = tcplab("gate", "--baseline", baseline, "--candidate", candidate, *options)
    verdict = answer.document
    print(f"{name}: exit {answer.exit_code}, {len(verdict['scenarios'])} scenarios")
    failed = [f"{each['id']}: {each['reasons'][0]}" for each in verdict["scenarios"] if each["reasons"]]
    for line in (*failed[:3], *verdict["differences"], *verdict["warnings"]):
        print("   ", line.replace(f"{folder}/", ""), flush=True)
    if name in HARMFUL:
        return answer.exit_code == 1 and HARMFUL[name] in json.dumps(verdict)
    return answer.exit_code == 0


def main(folder: Path, arguments: list[str]) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    names = [each for each in arguments if each != "--full"] or [*HARMLESS, *HARMFUL]
    wrong = [name for name in names if not _is_judged_rightly(name, folder, full="--full" in arguments)]
    print(f"{len(names) - len(wrong)} of {len(names)} were judged rightly", *wrong)
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).absolute(), sys.argv[2:]))
