"""The two trials of a scenario that the page shows in detail: a fast one and a slow one."""

from dataclasses import dataclass

from lab import units
from lab.evidence.trial import Trial
from lab.report.sections import Section, Side
from lab.results.folder import RunFolder

Seeds = dict[str, list[int]]  # by arm, those of the trials that are stored


@dataclass(frozen=True, kw_only=True)
class Exhibit:
    side: Side
    trial: Trial
    style: str
    name: str  # short enough for a legend
    why: str


def exhibits(section: Section, seeds: Seeds, folder: RunFolder) -> list[Exhibit]:
    """The baseline's median trial and the candidate's worst; of one side alone, its best and its worst."""
    sides = [side for side in section.pair if seeds[side.arm]]
    if not sides:
        return []
    first, last = sides[0], sides[-1]
    ranks = {side.arm: _ranked(section, side, seeds[side.arm]) for side in sides}
    good, bad = ranks[first.arm], ranks[last.arm]
    picks = [(first, seeds[first.arm][0], "first trial"), (last, seeds[last.arm][0], "first trial")]
    if good:
        kind, (seed, value) = ("best", good[0]) if first is last else ("median", good[len(good) // 2])
        picks[0] = (first, seed, f"{kind} trial, {value}")
    if bad:
        picks[1] = (last, bad[-1][0], f"worst trial, {bad[-1][1]}")
    if not any(m.verdict == "regression" for m in section.verdict.metrics):
        for finding in section.verdict.findings[:1]:
            seed = finding.evidence.get("seed", -1)
            rare = finding.evidence.get("trials_hit") != finding.evidence.get("trials")
            # In a reproduction the worst trial is the one to see, as it is where a metric failed.
            if seed in seeds[last.arm] and (not bad or (rare and section.outcome != "reproduced")):
                picks[1] = (last, seed, f"first trial with {finding.signature}")
    if first is last and picks[0][1] == picks[1][1]:
        del picks[0]
    return [
        Exhibit(
            side=side,
            trial=folder.trial(section.verdict.id, side.arm, seed),
            style=side.role if first is not last or at == len(picks) - 1 else "other",
            name=side.label.partition(":")[0] if first is not last else f"seed {seed}",
            why=f"{why} (seed {seed})" if first is not last else why,
        )
        for at, (side, seed, why) in enumerate(picks)
    ]


def _ranked(section: Section, side: Side, seeds: list[int]) -> list[tuple[int, str]]:
    """Seeds with their values, best first, by the metric that decided."""
    metrics = section.verdict.metrics
    if not metrics:
        return []
    place = min(range(len(metrics)), key=lambda at: metrics[at].verdict != section.verdict.verdict)
    metric, values = metrics[place], side.values[place]
    if len(values) != len(seeds):  # some trials were deleted, and values no longer line up with seeds
        return []
    pairs = [(value, seed) for value, seed in zip(values, seeds, strict=True) if value is not None]
    pairs.sort(reverse=metric.higher_is_better)
    return [(seed, f"{metric.name} {units.show(value, metric.unit)}") for value, seed in pairs]
