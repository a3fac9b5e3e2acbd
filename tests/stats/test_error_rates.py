"""The benchmark on fewer draws. Each limit is its target, less what so few draws can miss it by."""

from benchmarks import error_rates
from benchmarks.stats_shapes import SINGLE_MODES


def test_modes():
    table = error_rates.modes(300, error_rates.SEED)
    assert table["8 of 40 slower by 10%"]["tcplab"] >= 0.95
    assert table["4 of 40 slower by 10%"]["tcplab"] >= 0.90
    assert max(table[shape]["tcplab"] for shape in SINGLE_MODES) <= 0.025


def test_single_comparisons():
    table = error_rates.comparisons(150, error_rates.SEED)
    assert table["8 of 40 slower by 10%"]["regression"] >= 0.94
    assert table["steady too"]["pass"] >= 0.98
    assert table["all slower by 3%"]["regression"] == 0


def test_whole_suites():
    table = error_rates.suites(20, error_rates.SEED)
    assert table["typical"]["regression"] == table["harshest"]["regression"] == 0
    assert table["typical"]["inconclusive"] <= 1 / 20


def test_false_passes_just_beyond_the_tolerance():
    table = error_rates.just_beyond(40, error_rates.SEED)
    assert sum(row["pass"] for row in table.values()) / len(table) <= 0.04
