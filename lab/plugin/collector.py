"""Has pytest call each scenario function, with its fixtures, and keeps the plans that it declares.

No trial runs here. The judge must know the whole suite to share out its error rate, and guests of
different scenarios can then fill all the cores.
"""

import inspect
import re
from collections import Counter
from collections.abc import Generator
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol  # no public call runs an item without reporting it
from msgspec.structs import replace

from lab import units
from lab.analysis.judge.verdicts import ScenarioVerdict, Verdict
from lab.backends import beyond_real_time
from lab.errors import InputError, LabError
from lab.plan.scenario import Scenario
from lab.plugin.fixture import Declarations, Lab
from lab.run.options import Request

_LONGEST_REAL_TRIAL_S = 60  # the few that wait for longer would add ten hours to each arm


def built_in_scenarios() -> Path:
    """Inside the package when installed from a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / "scenarios" if (package / "scenarios").is_dir() else package.parent / "scenarios"


def _is_scenario(item: pytest.Item) -> bool:
    return "lab" in getattr(item, "fixturenames", ())


def _scenario_id(item: pytest.Item) -> str:
    """A scenario's id, `file::function`. It has no folder, so that policies and history can name it."""
    return re.sub(r"(^|::)test_", r"\1", f"{item.path.stem}::{item.nodeid.partition('::')[2]}")


def _case(item: pytest.Item) -> str | None:
    marker = item.get_closest_marker("reproduction")
    return None if marker is None else str(marker.args[0]) if marker.args else _scenario_id(item)


def _selector(item: pytest.Item) -> tuple[str, ...]:
    if item.path.is_relative_to(built_in_scenarios()):
        return "-k", _scenario_id(item)
    return (f"{item.path}::{item.nodeid.partition('::')[2]}",)


def _description(item: pytest.Item) -> str:
    return " ".join((inspect.getdoc(getattr(item, "obj", None)) or "").partition("\n\n")[0].split())


def _unplanned(name: str, verdict: Verdict, reason: str, description: str = "") -> ScenarioVerdict:
    return ScenarioVerdict(id=name, description=description, verdict=verdict, reasons=[reason])


def _skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    why = report.longrepr[2] if isinstance(report.longrepr, tuple) else "it is expected to fail"
    return f"skipped: {why.removeprefix('Skipped: ')}"


def _in_real_time(scenario: Scenario) -> Scenario | ScenarioVerdict:
    """One of the whole built-in suite, which is written for virtual time."""
    reason = beyond_real_time(scenario.plan)
    if not reason and units.seconds(scenario.plan.deadline) > _LONGEST_REAL_TRIAL_S:
        reason = f"a trial may take {scenario.plan.deadline}. In real time, choose it with -k"
    if not reason:
        return scenario
    return replace(
        _unplanned(scenario.id, "inconclusive", f"skipped: {reason}", scenario.description), skipped=True
    )


@dataclass(kw_only=True)
class CollectedTest:
    """A scenario function, an ordinary test among them, or a file that was skipped whole."""

    nodeid: str
    location: tuple[str, int | None, str]
    scenarios: list[Scenario | ScenarioVerdict] = field(default_factory=list)
    reported: bool = False  # by pytest itself, as an ordinary test is
    quick: bool = True
    sections: list[tuple[str, str]] = field(default_factory=list)  # what it printed
    properties: list[tuple[str, object]] = field(default_factory=list)


class Collector:
    """The pytest plugin that gathers plans. Afterwards `tests` has them, or `error` says what failed."""

    def __init__(self, request: Request) -> None:
        self._request, self._keyword, self._whole_suite = request, "", False
        self._declarations: dict[pytest.Item, Declarations] = {}
        self.tests: dict[str, CollectedTest] = {}
        self.cases: dict[str, str] = {}  # each reproduction's name and description
        self.error: LabError | None = None
        self.complete = False  # pytest came to the end of its tests

    def lab_for(self, item: pytest.Item) -> Lab:
        if item not in self._declarations:
            raise InputError("take `lab` as an argument: what getfixturevalue() declares would never run")
        return Lab(item.path.parent, self._declarations[item])

    def scenarios(self) -> list[Scenario | ScenarioVerdict]:
        """The scenarios to run; raises if there is none. For -x the likeliest to fail come first.

        Those are the quick suite, which has the broadest, and then one from each file in turn.
        """
        if self.error:
            raise self.error
        tests, seen = list(self.tests.values()), Counter[str]()

        def likelihood(test: CollectedTest) -> tuple[bool, int]:
            seen[test.location[0]] += not test.quick
            return not test.quick, seen[test.location[0]]

        if self._request.exit_first:
            tests.sort(key=likelihood)
        if scenarios := [scenario for test in tests for scenario in test.scenarios]:
            return scenarios
        case, suite = self._request.case, self._request.suite
        if self._request.command == "reproduce" and case not in (*self.cases, "all"):
            raise InputError(f"there is no case {case!r}. The cases: {', '.join(self.cases) or 'none'}")
        if self._keyword:
            raise InputError(f"-k {self._keyword!r} matches no scenario of the {suite} suite")
        raise InputError(f"there is no scenario of the {suite} suite to run: no test takes the `lab` fixture")

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if _is_scenario(item):  # -k takes a scenario's id, and sack-off as well as sack_off
            item.extra_keyword_matches |= {_scenario_id(item), _scenario_id(item).replace("_", "-")}

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.error = InputError(f"cannot load {report.nodeid or 'the scenarios'}:\n{report.longreprtext}")
        elif report.skipped:  # a whole file, as by importorskip
            skipped = _unplanned(report.nodeid, "inconclusive", _skip_reason(report))
            self.tests[report.nodeid] = CollectedTest(
                nodeid=report.nodeid, location=(report.nodeid, None, ""), scenarios=[skipped]
            )

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        self._keyword = config.option.keyword
        built_in = [Path(each).resolve() for each in config.args] == [built_in_scenarios().resolve()]
        self._whole_suite = built_in and not self._keyword and self._request.command != "reproduce"
        scenarios = list(filter(_is_scenario, items))
        self.cases = {case: _description(item) for item in scenarios if (case := _case(item))}
        unwanted = [item for item in scenarios if not self._is_wanted(item)]
        config.hook.pytest_deselected(items=unwanted)
        items[:] = [item for item in items if item not in unwanted]

    def _is_wanted(self, item: pytest.Item) -> bool:
        if self._request.command == "reproduce":
            return _case(item) is not None and self._request.case in (None, "all", _case(item))
        return _case(item) is None and (self._request.suite == "full" or not item.get_closest_marker("full"))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        outcome = yield
        self.complete = True
        return outcome

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        if not _is_scenario(item):
            return None
        self._declarations[item] = Declarations()
        reports = runtestprotocol(item, log=False, nextitem=nextitem)
        self.tests[item.nodeid] = CollectedTest(
            nodeid=item.nodeid,
            location=item.location,
            scenarios=self._declared_by(item, reports),
            quick=not item.get_closest_marker("full"),
            sections=reports[-1].sections,
            properties=item.user_properties,
        )
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        if call.excinfo and isinstance(error := call.excinfo.value, LabError):
            self.error = self.error or type(error)(f"{_scenario_id(item)}: {error}")
        return (yield)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Records an ordinary test among the scenarios, so that its failure makes the run an error."""
        ordinary = CollectedTest(nodeid=report.nodeid, location=report.location, reported=True)
        test = self.tests.setdefault(report.nodeid, ordinary)
        if test.reported and report.failed:
            test.scenarios = [_unplanned(report.nodeid, "error", report.longreprtext)]

    def _declared_by(
        self, item: pytest.Item, reports: list[pytest.TestReport]
    ) -> list[Scenario | ScenarioVerdict]:
        name, about, declared = (
            _case(item) or _scenario_id(item),
            _description(item),
            self._declarations[item],
        )
        if failed := next((report for report in reports if report.failed), None):
            return [_unplanned(name, "error", f"the scenario raised:\n{failed.longreprtext}", about)]
        if skipped := next((report for report in reports if report.skipped), None):
            return [_unplanned(name, "inconclusive", _skip_reason(skipped), about)]
        all_arms = declared.reproductions if self._request.command == "reproduce" else declared.checks
        planned = [
            Scenario(
                id=f"{name}#{number}" if number > 1 else name,
                description=about,
                arms=arms,
                selector=_selector(item),
            )
            for number, arms in enumerate(all_arms, start=1)
        ]
        if not planned:
            return [_unplanned(name, "inconclusive", "the scenario declared nothing to run", about)]
        real = self._whole_suite and self._request.backend != "virtual"
        return [_in_real_time(each) if real else each for each in planned]
