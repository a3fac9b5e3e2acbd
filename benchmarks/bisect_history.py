"""Does `tcplab bisect` name the right commit?

Makes a history on Debian's kernel source, with the tcp-fragment fault among harmless edits and one
commit that does not build, and bisects it with the real gate. It needs about 3 GB in the temporary folder.

    python benchmarks/bisect_history.py [ARCHITECTURE]
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from lab import architectures
from lab.targets.build.git import git
from lab.targets.build.kernel import build_kernel
from lab.targets.build.patches import fault_patches
from lab.targets.build.source import open_source

COMMITS = 20
BROKEN = 10  # the middle, where git looks first
FAULT = 14
EDITED = (
    "net/ipv4/tcp_input.c",
    "net/ipv4/tcp_output.c",
    "net/ipv4/tcp_timer.c",
    "net/core/sock.c",
    "net/sched/sch_tbf.c",
    "drivers/net/veth.c",
)


def say(line: str) -> None:
    print(line, file=sys.stderr)


def commit(tree: Path, subject: str) -> str:
    settings = ("-c", "user.name=tcplab", "-c", "user.email=tcplab@localhost", "-c", "gc.auto=0")
    git(*settings, "commit", "--quiet", "--all", "--message", subject, cwd=tree)
    return git("rev-parse", "HEAD", cwd=tree).stdout.strip()


def make_history(tree: Path) -> list[str]:
    """The commits, from the unchanged source on."""
    shutil.copytree(open_source(None, say).tree, tree, symlinks=True)
    git("init", "--quiet", cwd=tree)
    git("-c", "core.compression=0", "add", "--force", ".", cwd=tree)
    commits = [commit(tree, "Import the source")]
    for number in range(1, COMMITS + 1):
        if number == FAULT:
            git("apply", *fault_patches("tcp-fragment"), cwd=tree)
        elif number == BROKEN + 1:
            git("restore", "--source=HEAD~", EDITED[BROKEN % len(EDITED)], cwd=tree)
        else:
            # Real code, so that every commit is another kernel, with its functions at other addresses.
            body = "return" if number == BROKEN else f"return {number};"
            with (tree / EDITED[number % len(EDITED)]).open("a") as file:
                file.write(f"\nstatic int __used edit_{number}(void) {{ {body} }}\n")
        commits.append(commit(tree, f"Change {number}"))
    return commits


def main(name: str = architectures.HOST.name) -> int:
    architecture = architectures.named(name) or sys.exit(f"the architectures are {architectures.NAMES}")
    build_kernel(architecture=architecture, say=say)  # the one full build is not what is timed
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch, "linux")
        say(f"making {COMMITS} commits in {tree}")
        commits = make_history(tree)
        command = [str(Path(sys.executable).with_name("tcplab")), "bisect", "-k", "fragment", "--json"]
        options = ["--source", str(tree), "--good", commits[0], "--bad", "HEAD", "--results", scratch]
        options += ["--arch", architecture.name]
        started = time.monotonic()
        ran = subprocess.run([*command, *options], stdout=subprocess.PIPE, text=True, check=False)
        elapsed_s = time.monotonic() - started
    if ran.returncode != 0:
        print(f"{ran.stdout}\nFAILED: tcplab bisect exited with {ran.returncode}")
        return 1
    document = json.loads(ran.stdout)
    for step in document["steps"]:
        print(f"{step['purpose']:8} change {commits.index(step['candidate']):2}  {step['verdict']}")
    named = commits.index(document["culprit"])
    print(f"named change {named} of {COMMITS} (the fault is {FAULT}) in {elapsed_s:.0f} s")
    met_broken = any(step["verdict"] == "does-not-build" for step in document["steps"])
    if not met_broken:
        print("FAILED: the search never met the commit that does not build")
    return 0 if named == FAULT and met_broken else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
