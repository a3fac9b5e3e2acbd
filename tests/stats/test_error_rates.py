"""The benchmark on fewer draws. Each limit is its target, less what so few draws can miss it by."""

import importlib
from pathlib import Path

import pytest


@pytest.fixture
def error_rates(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("error_rates")


def test_modes(error_rates):
    table = error_rates.modes(300, error_rates.SEED)
    assert table["8 of 40 slower by 10%"]["tcplab"] >= 0.95
    assert table["4 of 40 slower by 10%"]["tcplab"] >= 0.90
    assert max(table[shape]["tcplab"] for shape in error_rates.shapes.SINGLE_MODES) <= 0.025


def test_single_comparisons(error_rates):
    table = error_rates.comparisons(150, error_rates.SEED)
    assert table["8 of 40 slower by 10%"]["regression"] >= 0.94
    assert table["steady too"]["pass"] >= 0.98
    assert table["all slower by 3%"]["regression"] == 0


def test_whole_suites(error_rates):
    table = error_rates.suites(20, error_rates.SEED)
    assert table["typical"]["regression"] == table["harshest"]["regression"] == 0
    assert table["typical"]["inconclusive"] <= 1 / 20


def test_false_passes_just_beyond_the_tolerance(error_rates):
    table = error_rates.just_beyond(40, error_rates.SEED)
    assert sum(row["pass"] for row in table.values()) / len(table) <= 0.04
