"""Finds the settings that cause a regression, by giving the candidate the baseline's values."""

import dataclasses
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from lab.analysis.explain.explanation import GuiltySetting
from lab.analysis.judge.differences import changed_sysctls
from lab.run.explain.experiments import Failing, Undecided
from lab.run.runner import Runner
from lab.targets import Target
from lab.targets.modules import ModuleRules
from lab.targets.sysctl import Setting, path_of

_DEFAULT = "the kernel's default"
_MOST_CAUSES = 3


class Difference(NamedTuple):
    setting: GuiltySetting
    undo: Callable[[Target], Target]  # gives the candidate the baseline's value


def _sysctls(runner: Runner) -> Iterator[Difference]:
    old, new = (runner.manifest.targets[role] for role in ("baseline", "candidate"))
    before, after = ({each.key: each for each in side.settings} for side in (old, new))
    written = [key for key in before | after if str(before.get(key)) != str(after.get(key))]
    changed = changed_sysctls(old.survey.sysctls, new.survey.sysctls)
    defaults = [key for key in changed if not any(fnmatchcase(key, each) for each in written)]
    for key in (*written, *defaults):
        was, now = (
            side.survey.sysctls.get(key, settings[key].value if key in settings else None)
            for side, settings in ((old, before), (new, after))
        )
        if was == now:
            continue
        back = before.get(key) or (Setting(path_of(key), was, optional=True) if was is not None else None)
        origin = after[key].origin if key in after else _DEFAULT
        origin += (
            f", where the baseline has {before[key].origin}" if key in before and key not in after else ""
        )

        def undo(target: Target, key: str = key, back: Setting | None = back) -> Target:
            kept = [each for each in target.sysctls if each.key != key]
            return dataclasses.replace(target, sysctls=(*kept, *filter(None, [back])))

        yield Difference(GuiltySetting(key=key, origin=origin, baseline=was, candidate=now), undo)


def _parameters(old: Target, new: Target) -> Iterator[Difference]:
    before, after = ({word.partition("=")[0]: word for word in side.cmdline} for side in (old, new))
    origins = {each.text: each.origin for each in (*old.boot_settings, *new.boot_settings)}
    for name in (name for name in before | after if before.get(name) != after.get(name)):
        was, now = (
            side[name].partition("=")[2] or "on" if name in side else None for side in (before, after)
        )
        word = after.get(name) or before[name]
        origin = next((at for text, at in origins.items() if text.endswith(word)), "the command line")

        def undo(target: Target, name: str = name) -> Target:
            kept = [word for word in target.cmdline if word.partition("=")[0] != name]
            return dataclasses.replace(target, cmdline=(*kept, *filter(None, [before.get(name)])))

        yield Difference(GuiltySetting(key=name, origin=origin, baseline=was, candidate=now), undo)


def _network(old: Target, new: Target) -> Iterator[Difference]:
    """What an image did to its NIC, routes and firewall."""
    before, after = ({each.key: each for each in side.network} for side in (old, new))
    for key in (key for key in before | after if str(before.get(key)) != str(after.get(key))):
        was, now = (side[key].value if key in side else None for side in (before, after))

        def undo(target: Target, key: str = key) -> Target:
            kept = [each for each in target.network if each.key != key]
            return dataclasses.replace(target, network=(*kept, *filter(None, [before.get(key)])))

        origin = (after.get(key) or before[key]).origin
        yield Difference(GuiltySetting(key=key, origin=origin, baseline=was, candidate=now), undo)


def _module_state(rules: ModuleRules, name: str) -> str | None:
    words = ["disabled"] * (name in rules.disabled) + ["loaded"] * (name in rules.at_boot)
    return " ".join(filter(None, (*words, rules.options.get(name)))) or None


def _modules(old: Target, new: Target) -> Iterator[Difference]:
    before, after = old.modules.rules, new.modules.rules
    for name in sorted(
        {n for rules in (before, after) for n in (*rules.options, *rules.disabled, *rules.at_boot)}
    ):
        if (was := _module_state(before, name)) == (now := _module_state(after, name)):
            continue

        def undo(target: Target, name: str = name) -> Target:
            rules = target.modules.rules
            options, disabled = (
                {n: v for n, v in mine.items() if n != name} | {n: v for n, v in theirs.items() if n == name}
                for mine, theirs in ((rules.options, before.options), (rules.disabled, before.disabled))
            )
            at_boot = (*(n for n in rules.at_boot if n != name), *[name] * (name in before.at_boot))
            changed = ModuleRules(options=options, disabled=disabled, at_boot=at_boot)
            return dataclasses.replace(target, modules=target.modules.with_rules(changed))

        named = (
            each for each in (*new.boot_settings, *old.boot_settings) if name in re.split(r"\W", each.text)
        )
        origin = after.disabled.get(name) or next((each.origin for each in named), "the image")
        yield Difference(
            GuiltySetting(key=f"module {name}", origin=origin, baseline=was, candidate=now), undo
        )


def differences(runner: Runner) -> list[Difference]:
    old, new = runner.targets["baseline"], runner.targets["candidate"]
    return [*_sysctls(runner), *_network(old, new), *_modules(old, new), *_parameters(old, new)]


def without(candidate: Target, undone: Collection[Difference]) -> Target:
    for difference in undone:
        candidate = difference.undo(candidate)
    return candidate


def smallest_harmful(items: Sequence[int], harms: Callable[[list[int]], bool]) -> list[int]:
    """A set of the items that harms, and that needs each of them. All together must harm, and none not.

    This is QuickXplain: about log2(n) experiments for each item that is found.
    """

    def within(kept: list[int], *, grown: bool, rest: Sequence[int]) -> list[int]:
        if grown and harms(kept):
            return []
        if len(rest) == 1:
            return list(rest)
        first, second = rest[: len(rest) // 2], rest[len(rest) // 2 :]
        of_second = within([*kept, *first], grown=True, rest=second)
        return within([*kept, *of_second], grown=bool(of_second), rest=first) + of_second

    return within([], grown=False, rest=items)


def guilty(
    failing: Failing, known: Sequence[Difference], suspects: Sequence[Difference] = ()
) -> list[Difference] | None:
    """Those without which it does not fail. Empty if none cures it, and None if it did not fail again.

    The `suspects`, which cured another scenario, are tried first. Raises `Undecided` if no cause is clear.
    """
    candidate = failing.runner.targets["candidate"]

    @cache
    def fails_with(kept: frozenset[int]) -> bool | None:
        try:
            return failing.fails_on(without(candidate, [d for at, d in enumerate(known) if at not in kept]))
        except Undecided:
            return None

    def harms(kept: list[int]) -> bool:
        return fails_with(frozenset(kept)) is True

    if not known or harms([]):
        return []
    left = list(range(len(known)))
    if fails_with(frozenset(left)) is False:
        return None
    if fails_with(frozenset()) is None or not harms(left):
        raise Undecided
    failing.try_placebo()
    likely = [at for at in left if any(known[at].undo is each.undo for each in suspects)]
    found: dict[int, int] = {}
    for cause in range(1, _MOST_CAUSES + 1):  # two settings may each do the harm alone
        needed = smallest_harmful(likely if likely and not found and harms(likely) else left, harms)
        if any(fails_with(frozenset(needed) - {at}) is None for at in needed):
            break
        found |= dict.fromkeys(needed, cause)
        left = [at for at in left if at not in found]
        if not harms(left):
            break
    if not found:
        raise Undecided
    return [known[at]._replace(setting=replace(known[at].setting, cause=n)) for at, n in found.items()]
