"""`explain` and its bundle, on runs of a made-up kernel."""

import ast
import dataclasses
from pathlib import Path
from random import Random

import pytest

from lab import (
    Bottleneck,
    Bulk,
    Command,
    Finishes,
    Goodput,
    LabError,
    Listener,
    Options,
    Program,
    Store,
    compare,
    images,
    make_plan,
)
from lab.evidence.block import Failure
from lab.report import bundle
from lab.run.explain import stored

TRANSFER = Bottleneck(), Bulk(sender="server", receiver="client", size=1)


@pytest.fixture
def explained(kernels, tmp_path, monkeypatch):
    """Gates a candidate that has `a` and `b` on. `slower` gets the names of those that are, and the seed."""
    monkeypatch.setattr(images, "resolve", kernels.resolve)
    (settings := tmp_path / "new.conf").write_text("net.ipv4.a = 1\nnet.ipv4.b = 1\n")

    def run(slower, *parts, **options):
        def effect_of(target, seed):
            return kernels.effect(
                slower({each.key[-1] for each in target.sysctls if each.value == "1"}, seed)
            )

        kernels.effect_of = effect_of
        plan = make_plan(*TRANSFER, *parts, given=Finishes(), keeps=Goodput(of="bulk1"))
        gate = compare(
            plan, "old", "new", Options(candidate_sysctls=[settings], **options), listeners=[Store(tmp_path)]
        )
        run.folder, run.verdicts = stored.judged_comparison(Path(gate.run), "")
        return again()

    def again():
        return stored.explain(run.folder, run.verdicts, Options(), Listener()).scenarios[0]

    run.again = again
    return run


@pytest.mark.parametrize(
    ("needed", "said", "causes"),
    [(1, "Another, which is enough alone, is", [1, 2]), (2, "together with", [1, 1])],
)
def test_two_causes_are_told_from_a_pair(explained, needed, said, causes):
    found = explained(lambda on, _: 3 if len(on) >= needed else 1)
    assert (said in found.summary, [each.cause for each in found.settings]) == (True, causes)


def test_a_setting_is_named_though_the_seeds_differ_as_much_as_it_does(explained):
    found = explained(lambda on, seed: Random(7 * seed).lognormvariate(0, 0.25) * (1.5 if "a" in on else 1))
    assert [each.key for each in found.settings] == ["net.ipv4.a"]


def test_with_no_cure_it_gives_the_command_to_bisect(kernels, explained):
    kernels.fault = lambda *_: kernels.effect(3)
    found = explained(lambda *_: 1)
    assert (found.settings, "Of the settings that differ (2), none cures it." in found.notes) == ([], True)
    assert found.bisect.startswith("tcplab bisect --source LINUX")


def test_a_lost_experiment_is_an_error_and_the_stored_explanation_stays(kernels, explained):
    first = explained(lambda on, _: 3 if "a" in on else 1)
    kernels.failure = Failure(kind="lab", message="no worker is left")
    with pytest.raises(LabError, match="no worker is left"):
        explained.again()
    assert explained.folder.explanations() == [first]


def test_a_bundle_loses_the_machines_names_and_still_reproduces(explained, tmp_path, monkeypatch):
    monkeypatch.setattr("getpass.getuser", lambda: "test")
    monkeypatch.setattr("socket.gethostname", lambda: "lab")
    (policy := tmp_path / "policy.toml").write_text('[[tolerance]]\nscenario = "*"\nvalue = "1.5%"\n')
    command = Command("cat /var/lib/jenkins/acme/a /run/media/bob/b /proc/net/snmp /tmp/c lab")
    server = Program(host="server", command=("cat", "/www/index.html"), files={"/www/index.html": "hello"})
    found = explained(lambda on, _: 3 if on else 1, command, server, policy=policy)
    bundle.write(explained.folder, [found], explained.verdicts, tmp_path / "bug")
    report, code = ((tmp_path / "bug" / name).read_text() for name in ("report.txt", "test_regression.py"))
    assert [word for word in ("bob", "corp", "acme", str(tmp_path)) if word in report + code] == []
    assert "tcplab gate test_regression.py" in report
    assert "from lab import" in code
    strings = {each.value for each in ast.walk(ast.parse(code)) if isinstance(each, ast.Constant)}
    assert {"cat a b /proc/net/snmp /tmp/c anonymous", "/www/index.html", "1.5%"} <= strings


@pytest.mark.parametrize("tips", ["any change", "some seeds"])
def test_a_setting_that_only_tips_the_timing_is_no_cause(kernels, explained, tips):
    """As the scheduler may favour another thread after one more write to /proc/sys."""

    def effect_of(target, seed):
        written = [(each.key, each.value) for each in target.sysctls]
        if tips == "any change":
            tipped = written != [("net.ipv4.a", "1"), ("net.ipv4.b", "1")]
        else:
            tipped = ("net.ipv4.a", "1") not in written and seed % 2 == 0
        return kernels.effect(3 if target.spec == "new" and not tipped else 1)

    explained(lambda on, _: 3 if on else 1)
    kernels.effect_of = effect_of
    found = explained.again()
    assert (found.settings, found.bisect.startswith("tcplab bisect")) == ([], True)
    assert "It comes and goes with the timing, so no setting can be blamed." in found.notes


@pytest.mark.parametrize(("always", "at_times"), ["ab", "ba"])
def test_a_cause_is_named_beside_a_setting_that_harms_now_and_then(explained, always, at_times):
    found = explained(lambda on, seed: 3 if always in on or (at_times in on and seed % 2 == 0) else 1)
    assert [each.key for each in found.settings] == [f"net.ipv4.{always}"]


def test_a_setting_without_which_the_work_fails_at_once_is_no_cause(kernels, explained):
    explained(lambda on, _: 3 if on else 1)

    def effect_of(target, _):
        if target.spec == "old":
            return None
        on = ("net.ipv4.a", "1") in [(each.key, each.value) for each in target.sysctls]
        return kernels.effect(3) if on else kernels.effect(error="ECONNRESET")

    kernels.effect_of = effect_of
    assert explained.again().settings == []


@pytest.mark.parametrize(("tips", "named"), [(True, []), (False, ["quiet"])])
def test_a_kernel_parameter_is_no_cause_if_any_other_boot_cures_it(
    kernels, tmp_path, monkeypatch, tips, named
):
    def resolve(spec, say, resolve=kernels.resolve):
        return dataclasses.replace(resolve(spec, say), cmdline=("quiet",) * (spec == "new"))

    def effect_of(target, _):
        return kernels.effect(
            3 if (target.cmdline == ("quiet",) if tips else "quiet" in target.cmdline) else 1
        )

    kernels.resolve, kernels.effect_of = resolve, effect_of
    monkeypatch.setattr(images, "resolve", resolve)
    plan = make_plan(*TRANSFER, given=Finishes(), keeps=Goodput())
    run = stored.judged_comparison(Path(compare(plan, "old", "new", listeners=[Store(tmp_path)]).run), "")
    (found,) = stored.explain(*run, Options(), Listener()).scenarios
    assert [each.key for each in found.settings] == named
