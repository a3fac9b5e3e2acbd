"""A change to the lab is never blamed on the kernel, and never hides a kernel's."""

import pytest


@pytest.mark.parametrize(
    ("lab", "named"), [({"qemu": "8.2"}, "qemu: 7.2 -> 8.2"), ({"size": "1MB"}, "the plan's workloads")]
)
def test_a_step_on_the_same_kernel_is_the_labs(nights, check, lab, named):
    nights.extend([100] * 6)
    nights.extend([70] * 6, **lab)
    answer = check()
    [step] = answer.series["changes"]
    assert (answer.exit_code, step["cause"], step["lab_differences"]) == (0, "lab", [named])


def test_kernel_and_lab_at_once_are_inconclusive(nights, check):
    nights.extend([100] * 6)
    nights.extend([70] * 6, qemu="8.2", release="6.1.2")
    answer = check()
    assert (answer.exit_code, answer.series["changes"][0]["cause"]) == (3, "mixed")


@pytest.mark.parametrize(
    ("baseline", "cause", "from_best", "exit_code"),
    [(100, "target", -0.3, 1), (70, "lab", 0, 0), (80, "target", -0.125, 1), (72, "target", -2 / 72, 0)],
)
def test_a_gates_baseline_tells_kernel_from_lab(nights, check, baseline, cause, from_best, exit_code):
    nights.extend([100] * 6, baseline=100)
    nights.extend([70] * 6, baseline=baseline, qemu="8.2", release="6.1.2")
    answer = check()
    assert (answer.exit_code, answer.series["changes"][0]["cause"]) == (exit_code, cause)
    assert answer.series["from_best"] == pytest.approx(from_best)


def test_last_nights_kernel_as_the_baseline_does_so_too(nights, check):
    for night in range(1, 13):
        value, qemu = (100, "7.2") if night < 7 else (70, "8.2")
        nights.add(
            value, release=f"6.1.{night}", baseline=value, baseline_release=f"6.1.{night - 1}", qemu=qemu
        )
    answer = check()
    assert (answer.exit_code, answer.series["changes"][0]["cause"]) == (0, "lab")


@pytest.mark.parametrize("nights_later", [-2, -1, 1, 2])
def test_a_regression_close_to_a_change_of_the_labs_is_still_the_kernels(nights, check, nights_later):
    for night in range(16):
        updated, broken = night >= 8, night >= 8 + nights_later
        value = 100 * (0.7 if updated else 1) * (0.9 if broken else 1)
        nights.add(value, qemu="8.2" if updated else "7.2", release="6.1.2" if broken else "6.1.1")
    answer = check()
    [step] = answer.series["changes"]
    assert (answer.exit_code, answer.series["from_best"]) == (1, pytest.approx(-0.1))
    assert (step["cause"], step["old"]["release"], step["new"]["release"]) == ("target", "6.1.1", "6.1.2")


def test_losses_add_up_across_a_change_of_the_labs(nights, check):
    nights.extend([100] * 4)
    nights.extend([97] * 4, release="6.1.2")
    nights.extend([194] * 4, release="6.1.2", size="1MB")
    nights.extend([188] * 4, release="6.1.3", size="1MB")
    answer = check()
    assert (answer.exit_code, answer.series["from_best"]) == (1, pytest.approx(-0.06))


@pytest.mark.parametrize(("nightly", "every"), [(0.997, 4), (0.997, 1), (0.98, 1)])
def test_harmless_updates_do_not_hide_a_drift(nights, check, nightly, every):
    for night in range(30):
        nights.add(100 * nightly**night, baseline=100, release=f"6.2.{night}", qemu=f"7.2.{night // every}")
    assert check().exit_code == 1


def test_a_spike_on_the_night_of_an_update_is_no_change(nights, check):
    nights.extend([100] * 8, baseline=100)
    nights.add(50, baseline=100, qemu="8.2", release="6.1.2")
    assert check().exit_code == 0
    nights.extend([100] * 4, baseline=100, qemu="8.2", release="6.1.3")
    assert check().series["changes"] == []
