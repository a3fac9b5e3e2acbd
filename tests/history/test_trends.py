"""What counts as a change, which way it goes, and when --check fails."""

import numpy as np
import pytest


def summary(series):
    return [(c["kind"], c["index"], c["direction"], c["cause"]) for c in series["changes"]]


def test_a_step_names_the_kernel_on_each_side(nights, history, check):
    nights.extend([950e6] * 8)
    first, *_ = nights.extend([855e6] * 4, release="6.1.2")
    answer = check()
    [step] = answer.series["changes"]
    assert (answer.exit_code, answer.document["format"], answer.document["verdict"]) == (1, 1, "regression")
    assert summary(answer.series) == [("step", 8, "worse", "target")]
    assert step["change"] == answer.series["from_best"] == pytest.approx(-0.1)
    assert (step["old"]["release"], step["new"]["release"]) == ("6.1.1", "6.1.2")
    assert step["new"]["run"] == first.name
    shown = history()
    assert shown.exit_code == 0
    assert "worse: step on 2025-01-09, 950 Mbit/s -> 855 Mbit/s (-10.0%)" in shown.out
    assert f"nightly (6.1.2, {step['new']['sha256'][:12]})" in shown.out
    assert "████████▁▁▁▁" in shown.out


def test_a_changed_sysctl_is_named(nights, check):
    nights.extend([950] * 5)
    nights.extend([60] * 5, sysctls={"net.ipv4.tcp_sack": "0"})
    [step] = check().series["changes"]
    assert (step["cause"], step["target_differences"]) == ("target", ["net.ipv4.tcp_sack: 1 -> 0"])


@pytest.mark.parametrize(
    ("higher_is_better", "after", "direction", "exit_code"),
    [(True, 110, "better", 0), (False, 110, "worse", 1), (False, 90, "better", 0), (True, 97, "worse", 0)],
)
def test_only_a_worsening_beyond_the_tolerance_fails(
    nights, check, higher_is_better, after, direction, exit_code
):
    nights.extend([100] * 5 + [after] * 5, higher_is_better=higher_is_better)
    answer = check()
    assert (summary(answer.series), answer.exit_code) == ([("step", 5, direction, "unexplained")], exit_code)


def test_a_step_too_small_to_matter_is_not_listed(nights, history, check):
    nights.extend([1000] * 6 + [997] * 6)
    assert check().series["changes"] == []
    assert "▄" * 6 in history().out


@pytest.mark.parametrize("at", [0, 6, 11])
def test_one_spike_is_no_change(nights, check, at):
    nights.extend([50 if night == at else 100 for night in range(12)])
    answer = check()
    assert (answer.series["changes"], answer.exit_code) == ([], 0)
    assert any("latest run is worse" in note for note in answer.series["notes"]) == (at == 11)


@pytest.mark.parametrize("calm", [0, 150])
@pytest.mark.parametrize("noise", [0, 0.01])
def test_drift_that_passes_every_night_is_caught(nights, check, calm, noise):
    levels = [100.0] * calm + [100 * 0.997**night for night in range(40)]
    for night, value in enumerate(np.random.default_rng(1).normal(1, noise, len(levels)) * levels):
        nights.add(float(value), release=f"6.1.{night}")
    answer = check()
    assert answer.exit_code == 1
    assert answer.series["from_best"] == pytest.approx(-0.11, abs=0.03)
    assert {change["cause"] for change in answer.series["changes"]} == {"target"}


def test_steps_within_the_tolerance_add_up(nights, check):
    for week, value in enumerate([100, 98, 96, 94]):
        nights.extend([value] * 7, release=f"6.1.{week}")
    answer = check()
    assert (answer.exit_code, answer.series["from_best"]) == (1, pytest.approx(-0.06))


def test_an_old_gain_does_not_excuse_a_new_loss(nights, check):
    nights.extend([100] * 5 + [130] * 5 + [110] * 5)
    assert check().series["from_best"] == pytest.approx(110 / 130 - 1)


def test_a_mended_regression_is_listed_and_passes(nights, check):
    nights.extend([100] * 5 + [80] * 5 + [100] * 5)
    answer = check()
    assert ([c["direction"] for c in answer.series["changes"]], answer.exit_code) == (["worse", "better"], 0)


def test_since_accepts_an_old_regression(nights, check):
    nights.extend([100] * 5 + [80] * 7)
    assert (check().exit_code, check("--since", "2025-01-06").exit_code) == (1, 0)


def test_the_latest_tolerance_is_in_force(nights, check):
    nights.extend([100] * 5)
    nights.extend([90] * 5, tolerance=0.2)
    answer = check()
    assert (summary(answer.series), answer.exit_code) == ([("step", 5, "worse", "unexplained")], 0)


def test_a_rise_from_zero_is_unbounded(nights, history, check):
    nights.extend([0] * 5 + [4] * 5, higher_is_better=False)
    answer = check()
    assert (answer.exit_code, answer.series["changes"][0]["change"]) == (1, None)
    assert "from zero" in history().out


def test_too_few_runs_are_not_a_pass(nights, check):
    nights.extend([100] * 5)
    answer = check()
    assert (answer.exit_code, answer.series["verdict"]) == (3, "too-few-runs")


def test_a_new_scenario_does_not_hold_up_the_others(nights, check):
    nights.extend([100] * 6)
    nights.add(100, scenario="mesh::connects")
    assert check().exit_code == 0
