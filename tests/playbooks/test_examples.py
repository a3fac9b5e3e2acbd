"""The CI examples: checked against each system's own rules, and their gate steps run."""

import os
import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from lab import doctor, process

EXAMPLES = Path(__file__).parents[2] / "examples"
GITHUB, GITLAB = EXAMPLES / "github-actions.yml", EXAMPLES / "gitlab-ci.yml"
IN_EVERY_DEBIAN = {"util-linux", "libc-bin", "dpkg"}


def github():
    """The job's scripts, and the paths that it keeps."""
    steps = {step.get("id"): step for step in yaml.safe_load(GITHUB.read_text())["jobs"]["gate"]["steps"]}
    assert steps["artifacts"]["if"] == "always()"
    return steps["packages"]["run"], steps["gate"]["run"], steps["artifacts"]["with"]["path"].split()


def gitlab():
    job = yaml.safe_load(GITLAB.read_text())["tcplab"]
    assert (job["artifacts"]["when"], job["artifacts"]["reports"]) == ("always", {"junit": "junit.xml"})
    return "\n".join(job["before_script"]), "\n".join(job["script"]), job["artifacts"]["paths"]


@pytest.fixture
def actionlint(tmp_path):
    """Neither Debian nor its makers on PyPI ship it."""
    if found := process.find("actionlint"):
        return found
    if not process.find("micromamba") and not os.environ.get("CI"):
        pytest.skip("needs actionlint, or micromamba to fetch it")
    fetch = ["micromamba", "create", "--yes", "-p", tmp_path / "env", "-c", "conda-forge", "actionlint"]
    process.run(fetch, timeout_s=900)
    return tmp_path / "env/bin/actionlint"


def test_actionlint_takes_the_workflow_and_not_a_mistyped_one(actionlint, tmp_path):
    process.run([actionlint, GITHUB], timeout_s=120)
    (tmp_path / "typo.yml").write_text(GITHUB.read_text().replace("inputs.candidate", "inputs.candidat"))
    with pytest.raises(process.CommandError, match="candidat"):
        process.run([actionlint, tmp_path / "typo.yml"], timeout_s=120)


def test_gitlabs_schema_takes_the_job_and_not_a_mistyped_one(here):
    typo = here.write("typo.yml", GITLAB.read_text().replace("expire_in", "expires"))
    outcome = here.run("check-jsonschema", "--builtin-schema=vendor.gitlab-ci", GITLAB, typo)
    assert (outcome.code, typo in outcome.out, GITLAB.name in outcome.out) == (1, True, False), outcome


@pytest.mark.parametrize("example", [github, gitlab])
def test_it_installs_all_that_a_gate_needs(example):
    needs = ("guests", "scenarios", "debs", "virtualenv")
    needed = {package.name for package in doctor.packages() if package.need in needs}
    assert needed - IN_EVERY_DEBIAN <= set(example()[0].split())


@pytest.mark.guest
@pytest.mark.parametrize("example", [github, gitlab])
def test_a_regression_is_red_and_leaves_the_artifacts(example, here, stock, scenario):
    _, script, kept = example()
    arguments = shlex.join([scenario, "--candidate-sysctl", here.write("off.conf", "net.ipv4.tcp_sack=0")])
    variables = {"BASELINE": stock, "CANDIDATE": stock, "GATE_ARGUMENTS": arguments}
    done = process.run(["bash", "-ec", script], timeout_s=1500, cwd=here.path, env=variables, check=False)
    assert done.returncode == 1, done
    junit, results = (here.path / path for path in kept)
    assert "sack-off" in ElementTree.parse(junit).find(".//failure").text
    (run,) = results.glob("*/verdict.json")
    assert "sack-off" in run.with_name("summary.md").read_text()
