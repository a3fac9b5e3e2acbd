"""Which runs count, and what is said of those that cannot."""

import shutil

import pytest

from lab.report.history import sparkline


def rewrite(path, old, new):
    path.write_text(path.read_text().replace(old, new))


DAMAGE = {
    "interrupted": lambda run: (run / "verdict.json").unlink(),
    "truncated": lambda run: (run / "verdict.json").write_text('{"format": 1, "verdict"'),
    "has format 2": lambda run: rewrite(run / "run.json", '"format": 1', '"format": 2'),
    "verdict.json has format 2": lambda run: rewrite(run / "verdict.json", '"format": 1', '"format": 2'),
    "is not a run": lambda run: (run / "run.json").unlink(),
    "is missing": lambda run: shutil.rmtree(run / "scenarios"),
    "no candidate": lambda run: rewrite(run / "run.json", '"candidate":', '"other":'),
}


@pytest.mark.parametrize("why", DAMAGE)
def test_a_run_that_cannot_be_read_is_skipped_with_a_warning(nights, history, check, why):
    run = nights.extend([100] * 8)[3]
    DAMAGE[why](run)
    answer = check()
    [warning] = answer.document["warnings"]
    assert (answer.exit_code, answer.document["runs"]) == (0, 7)
    assert warning.startswith(f"skipped {run.name}")
    assert why in warning
    assert f"warning: skipped {run.name}" in history().out


def test_old_runs_cannot_pass_for_a_latest_one_that_was_skipped(nights, check):
    nights.extend([100] * 8)
    latest = nights.add(100, finished=False)
    answer = check()
    assert answer.exit_code == 3
    assert latest.name in answer.document["reason"]


def test_reproductions_and_loose_files_are_not_history(nights, check):
    nights.extend([100] * 6)
    nights.add(1, command="reproduce")
    (nights.path / "README.md").write_text("Runs land here.")
    answer = check()
    assert (answer.exit_code, answer.document["runs"], answer.document["warnings"]) == (0, 6, [])


@pytest.mark.parametrize("nothing", [None, [], [None] * 3, [100, None, None]])
def test_a_run_without_a_value_is_left_out_and_cannot_end_a_pass(nights, check, nothing):
    nights.extend([100] * 6)
    empty = nights.add(nothing)
    assert check().exit_code == 3
    nights.add([100, None, 100])
    answer = check()
    assert (answer.exit_code, len(answer.series["points"])) == (0, 7)
    assert empty.name in answer.series["notes"][0]
    assert answer.series["notes"][1] == "trials left out for giving no value: 1"


def test_a_metric_that_never_had_a_value(nights, history):
    nights.add([None])
    answer = history()
    assert answer.exit_code == 0
    assert "gave no value" in answer.out


def test_clocks_never_share_a_series(nights, check):
    nights.extend([100] * 6)
    nights.extend([20] * 6, clock="real")
    answer = check()
    assert [(s["clock"], s["changes"]) for s in answer.document["series"]] == [("real", []), ("virtual", [])]


def test_target_follows_one_candidate(nights, history, check):
    for value in [100] * 4 + [80] * 4:
        nights.add(value, spec="apt:linux-image-amd64")
        nights.extend([300] * 2, spec="builds/[wip]")
    assert "--target" in check().document["warnings"][0]
    followed = check("--target", "apt:*")
    assert (followed.exit_code, followed.document["runs"], followed.document["warnings"]) == (1, 8, [])
    assert check("--target", "builds/[wip]").exit_code == 0
    missed = history("--target", "host")
    assert missed.exit_code == 2
    assert "apt:linux-image-amd64, builds/[wip]" in missed.err


@pytest.mark.parametrize(
    ("keyword", "chosen"),
    [("bulk", ["bulk"]), ("not bulk", ["mesh"]), ("test_connects", ["mesh"]), ("Goodput", ["bulk", "mesh"])],
)
def test_k_selects_as_in_pytest(nights, check, keyword, chosen):
    nights.add(100)
    nights.add(100, scenario="mesh::connects")
    assert [s["scenario"].partition("::")[0] for s in check("-k", keyword).document["series"]] == chosen


def test_bad_input_exits_2_with_its_cause(nights, history, tmp_path):
    run = nights.add(100)
    (tmp_path / "empty").mkdir()
    for answer, cause in [
        (history(results=tmp_path / "absent"), "No such file"),
        (history(results=run / "run.json"), "Not a directory"),
        (history(results=tmp_path / "empty"), "holds no finished gate or run"),
        (history(results=run), "is one run"),
        (history("--since", "2030-01-01"), "since 2030-01-01"),
        (history("--since", "yesterday"), "--since"),
        (history("-k", "udp"), "bulk::fills_the_link"),
        (history("-k", "bulk and"), "is not an expression"),
    ]:
        assert (answer.exit_code, answer.out) == (2, "")
        assert cause in answer.err


def test_stored_text_is_never_markup(nights, history):
    for value, spec in [(100, "[/red]"), (50, "\x1b[2J:smile:")]:
        nights.extend([value] * 4, spec=spec, scenario="a::b[bold]")
    shown = history().out
    assert all(written in shown for written in ("[/red]", "?[2J:smile:", "a::b[bold]"))


def test_a_sparkline_fits_a_line_and_is_flat_for_noise():
    assert sparkline([100 + run % 2 / 100 for run in range(500)], 0.05) == "▄" * 48
    assert sparkline(range(8), 0.05) == "▁▂▃▄▅▆▇█"
    assert sparkline([0, 0], 0.05) == "▄▄"
