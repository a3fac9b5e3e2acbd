"""A run's page. Its verdict needs only verdict.json, so evidence that is gone or damaged costs a plot."""

import json
from dataclasses import dataclass, field

from lab.errors import InputError
from lab.report.account import Account
from lab.report.page import counters, topology
from lab.report.page.distributions import Distribution, distribution, gauge
from lab.report.page.exhibits import Exhibit, Seeds, exhibits
from lab.report.page.plots import Plot
from lab.report.page.render import render
from lab.report.page.sequence import time_sequence
from lab.report.page.timelines import timelines
from lab.report.sections import Section
from lab.results.folder import RunFolder

_TRIALS_COUNTED = 8  # of each side


@dataclass(kw_only=True)
class Chapter:
    section: Section
    distributions: list[Distribution]
    drawing: topology.Drawing | None = None
    steps: list[str] = field(default_factory=list)
    captions: list[tuple[str, str, str]] = field(default_factory=list)  # each exhibit's style, name and why
    plots: list[Plot] = field(default_factory=list)
    counters: list[tuple[str, float, float]] = field(default_factory=list)
    counted: str = ""  # which trials the counters are of
    gaps: list[str] = field(default_factory=list)


def _chapter(section: Section, folder: RunFolder) -> Chapter:
    metrics = enumerate(section.verdict.metrics)
    sides = section.pair + [side for side in section.sides if side.role == "other"]
    chapter = Chapter(section=section, distributions=[distribution(m, at, sides) for at, m in metrics])
    try:
        _add_evidence(chapter, folder)
    except InputError as error:
        chapter.gaps.append(f"Some evidence is not shown: {error}")
    return chapter


def _add_evidence(chapter: Chapter, folder: RunFolder) -> None:
    section, name = chapter.section, chapter.section.verdict.id
    scenario = folder.scenario(name)
    seeds = {side.arm: folder.seeds(name, side.arm) for side in section.pair}
    if scenario:
        shown = next(side.arm for side in section.pair if side.role == "after")
        plan = next((arm for arm in scenario.arms if arm.name == shown), scenario.arms[0]).plan
        chapter.drawing = topology.draw(plan.network, plan.workloads[0].hosts(plan.network)[0])
        parts = (*plan.workloads, *plan.events)
        chapter.steps = [
            f"{type(part).__name__}: {topology.settings(part) or 'as by default'}" for part in parts
        ]
        chosen = exhibits(section, seeds, folder)
        chapter.plots = [*timelines(chosen, plan.sample_every)]
        chapter.captions = [(each.style, each.name, each.why) for each in chosen]
        _add_counters(chapter, chosen, seeds, folder)
        chapter.plots += filter(None, map(time_sequence, chosen))
    if not any(seeds.values()) and any(values for side in section.pair for values in side.values):
        chapter.gaps.append("Its trials are no longer in the run's folder.")


def _add_counters(chapter: Chapter, chosen: list[Exhibit], seeds: Seeds, folder: RunFolder) -> None:
    """Where no counter tells the sides apart, as with a rare slow trial, one may tell the exhibits apart."""
    if len(chosen) < 2:
        return
    name, arms = chapter.section.verdict.id, [each.side.arm for each in chosen]
    if arms[0] != arms[1]:
        old, new = (
            [folder.counters(name, arm, seed) for seed in seeds[arm][:_TRIALS_COUNTED]] for arm in arms
        )
        chapter.counters = counters.differences(old, new)
        chapter.counted = f"Medians of the first {min(len(old), len(new))} trials a side"
    if arms[0] == arms[1] or (not chapter.counters and chapter.section.outcome != "pass"):
        chapter.counters = counters.differences(*([each.trial.counters] for each in chosen))
        chapter.counted = "Of the two trials above"


def _evidence(value: object) -> str:
    """A finding's evidence is any JSON. Lines of a log stay lines."""
    if isinstance(value, list) and all(isinstance(line, str) for line in value):
        return "\n".join(value)
    if isinstance(value, float):
        return f"{value:.6g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def run_page(account: Account, folder: RunFolder) -> str:
    return render(
        "run.html",
        account=account,
        chapters=[_chapter(section, folder) for section in account.sections],
        anchors={section.verdict.id: f"s{n}" for n, section in enumerate(account.sections, start=1)},
        configured=all(map(folder.config, account.manifest.targets)),
        gauge=gauge,
        evidence=_evidence,
    )
