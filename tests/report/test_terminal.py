from lab.analysis.judge.verdicts import RootCause, RunVerdict, ScenarioVerdict
from lab.analysis.signatures.signature import Finding
from lab.report import terminal


def test_a_scenario_with_the_same_cause_names_each_signature_once():
    findings = [
        Finding(signature=name, summary=f"number {number}", evidence={}, advice="")
        for number, name in enumerate(("outlier", "sack-off", "outlier"))
    ]
    scenarios = [ScenarioVerdict(id=name, verdict="regression", findings=findings) for name in ("a", "b")]
    cause = RootCause(summary="SACK is off.", scenarios=["a", "b"])
    verdict = RunVerdict(
        verdict="regression", run="run", clock="virtual", kernels={}, scenarios=scenarios, cause=cause
    )
    assert "b: outlier, sack-off\n" in terminal.plain(terminal.run(verdict))
