import pytest

from lab.errors import LabError
from lab.nightly import job


def test_a_night_with_no_gate_does_not_show_the_last_ones_report(gate, settings, state):
    (state / "junit.xml").write_text("green")
    with pytest.raises(LabError):
        job.nightly(settings(candidate="", candidate_command=("false",)))
    assert not (state / "junit.xml").exists()
