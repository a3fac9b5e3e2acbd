"""Real kernels, in the default cache, so that all the tests together cost one full build."""

import json
import shutil

import pytest
from typer.testing import CliRunner

from lab import process
from lab.cli.kernel import app
from lab.kernel.patches import fault_names
from lab.targets import resolve

pytestmark = pytest.mark.build


def test_each_fault_is_a_kernel_of_its_own():
    targets = [resolve(f"fault:{name}") for name in ["none", *fault_names()]]
    assert len({target.sha256 for target in targets}) == len(targets) >= 5
    assert all(target.modules.why_missing("sch_netem") is None for target in targets)


def test_the_last_line_is_a_target():
    result = CliRunner().invoke(app, ["--fault", "splice-stall"], catch_exceptions=False)
    assert resolve(result.stdout.splitlines()[-1]).sha256 == resolve("fault:splice-stall").sha256


def test_a_build_after_other_builds_gives_the_same_bytes(tmp_path):
    resolve("fault:tcp-fragment")
    patch = tmp_path / "note.patch"
    patch.write_text(f"--- /dev/null\n+++ b/Documentation/note\n@@ -0,0 +1 @@\n+{tmp_path}\n")
    result = CliRunner().invoke(app, ["--patch", str(patch), "--json"], catch_exceptions=False)
    document = json.loads(result.stdout)
    rebuilt, plain = resolve(document["target"]), resolve("fault:none")
    assert rebuilt.kernel != plain.kernel
    shutil.rmtree(rebuilt.kernel.parent)
    assert (document["format"], document["sha256"]) == (1, plain.sha256)


@pytest.mark.guest
def test_the_kernel_boots():
    target = resolve("fault:none")
    qemu = ["qemu-system-x86_64", "-accel", "tcg", "-nodefaults", "-display", "none", "-no-reboot"]
    guest = ["-serial", "stdio", "-kernel", target.kernel, "-append", "console=ttyS0 panic=-1"]
    console = process.run([*qemu, *guest], timeout_s=300).stdout
    assert f"Linux version {target.release} (tcplab@tcplab)" in console
    assert "Registered PF_INET6" in console
    assert "No working init found" in console
