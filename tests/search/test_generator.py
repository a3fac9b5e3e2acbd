"""The generator draws valid plans from the whole language, and writes each as the same scenario."""

import re
from typing import get_args

import msgspec
import pytest

from lab import (
    Blackout,
    Bottleneck,
    Bulk,
    Cable,
    Command,
    Instructions,
    Loopback,
    Loss,
    Requests,
    SendFailures,
    Socket,
    Vxlan,
    make_plan,
)
from lab.plan.events import AnyEvent
from lab.plan.generator import fields, smaller, source
from lab.plan.generator.draft import Draft
from lab.plan.generator.drawing import Generator
from lab.plan.network import Link, from_topo
from lab.plan.part import Part
from lab.plan.paths import AnyPath
from lab.plan.recipes import name_of, recipes
from lab.plan.script import AnyStep
from lab.plan.workloads import AnyWorkload
from lab.units import Size

LANGUAGE = [part for union in (AnyWorkload, AnyEvent, AnyPath, AnyStep) for part in get_args(union)]


@pytest.fixture(scope="module")
def drafts():
    generator = Generator(7)
    fresh = [generator.fresh() for _ in range(150)]
    return fresh + [generator.near(generator.near(draft)) for draft in fresh]


def test_a_seed_gives_the_same_drafts_and_another_gives_others(drafts):
    again, other = Generator(7), Generator(8)
    assert [again.fresh() for _ in range(20)] == drafts[:20] != [other.fresh() for _ in range(20)]


def test_only_what_needs_an_author_is_left_out():
    drawn = {part for union in (AnyWorkload, AnyEvent, AnyPath, AnyStep) for part in fields.drawable(union)}
    assert {part.__name__ for part in LANGUAGE if part not in drawn} == {
        *("Iperf3", "Program", "ScriptedPeer", "Command", "LoadModule", "Capture")
    }
    every = (field for part in (*drawn, Socket, Link, Loss) for field in fields.of_part(part).values())
    assert {field.name for field in every if not field.drawn} == {"name", "port", "via", "answers"}


def test_a_new_field_is_drawn_with_no_word_to_the_generator():
    class Tomorrow(Part, frozen=True):
        hurry: bool = False
        window: Size | None = None

    found = fields.of_part(Tomorrow).values()
    assert [(field.kind, field.drawn, field.optional) for field in found] == [
        ("choice", True, True),
        ("size", True, True),
    ]


def test_drafts_have_few_features_and_many_kinds(drafts):
    counts = sorted(len(draft.features()) for draft in drafts[:150])
    assert counts[len(counts) // 2] <= 6
    seen = {feature for draft in drafts for feature in draft.features()}
    assert {"Link.loss", "Socket.sndbuf", "Datagrams", "Sysctl", "ipv6", "Link.mtu", "Pause"} <= seen
    assert len(seen) > 80
    assert "a rival" in seen
    assert len(seen & {*map(name_of, recipes(from_topo(Bottleneck())))}) > 10


def test_a_recipe_goes_where_its_node_and_its_peer_are():
    def places(topology, words):
        return {(each.on, each.lines) for each in recipes(from_topo(topology)) if words in each.lines}

    assert places(Bottleneck(), "sfq") == {
        ("switch", "tc qdisc replace $queue_client sfq"),
        ("client", "tc qdisc replace $queue_switch sfq"),
    }
    assert {node for node, _ in places(Bottleneck(), "nft")} == {"switch"}
    assert {node for node, _ in places(Cable(), "initcwnd")} == {"server", "client"}
    assert not places(Cable(), "nft")
    assert not places(Loopback(), "")


def test_only_a_whole_recipe_has_its_name():
    assert all(map(name_of, recipes(from_topo(Bottleneck()))))
    assert name_of(Command("tc qdisc replace $queue_left sfq")) == "sfq"
    assert name_of(Command("tc qdisc replace $queue_left sfq\nsysctl -w net.ipv4.tcp_mem=1")) is None


def test_a_hosts_recipe_never_goes_around_a_path(drafts):
    plans = [draft.plan() for draft in drafts]
    on_hosts = [p for p in plans if any(isinstance(e, Command) and e.on in p.network.hosts for e in p.events)]
    assert on_hosts
    assert not any(plan.paths for plan in on_hosts)


@pytest.mark.parametrize(
    ("kept", "measure"), [(0, "completion time of main"), (1, "completion time of rival")]
)
def test_each_of_two_workloads_has_its_own_metric_until_it_is_alone(kept, measure):
    both = (Bulk(sender="server", receiver="client", size="1MB"), Requests(client="client", server="server"))
    draft = Draft(topology="Bottleneck", steps=()).with_steps(*both)
    alone = draft.without_step(1 - kept)
    assert measure in [metric.name for metric in draft.plan().keeps]
    assert draft.own_measure(measure) == measure
    assert alone.steps == (both[kept],)
    assert alone.own_measure(measure) == alone.metrics()[0].name


def test_no_two_recipes_give_one_chain_two_types():
    chains = re.findall(r"chain (\w+) \{ (type [^;]+)", str(recipes(from_topo(Bottleneck()))))
    assert len(set(chains)) == len(dict(chains)) > 1


def test_a_draft_with_too_many_steps_is_not_short():
    transfer = Bulk(sender="server", receiver="client", size="1MB")
    commands = recipes(from_topo(Bottleneck()))
    assert source.is_short(Draft(topology="Bottleneck", steps=(transfer, *commands[:3])))
    assert not source.is_short(Draft(topology="Bottleneck", steps=(transfer, *commands[:15])))


def test_a_banned_feature_is_not_drawn():
    generator = Generator(7, banned={"Link.loss"})
    assert not any("Link.loss" in generator.fresh().features() for _ in range(40))


def test_a_written_draft_is_a_short_scenario_with_the_same_plan(drafts):
    class Declares:
        def check(self, *arguments, **options):
            self.plan = make_plan(*arguments, **options)

    transfer = Bulk(sender="server", receiver="client", size="1MB")
    commanded = [Draft(topology="Bottleneck", steps=(transfer, c)) for c in recipes(from_topo(Bottleneck()))]
    for draft, metric in ((each, m) for each in drafts + commanded for m in each.metrics()):
        names, lab = {}, Declares()
        text = source.scenario_file(draft, metric, "it", 9 * 'A kernel may print """ or \\N{ or \x1b. ')
        exec(text, names)
        names["test_it"](lab)
        assert lab.plan == draft.plan(metric), text
        assert len(text.splitlines()) <= 30, text
        assert max(map(len, text.splitlines())) <= 110, text
        assert msgspec.json.decode(msgspec.json.encode(draft), type=Draft) == draft


@pytest.mark.parametrize(
    ("event", "has_cost"),
    [
        (SendFailures(every="100KB"), True),
        (SendFailures(every="100KB", at="5ms"), False),
        (Blackout(link=("client", "switch"), lasting="30ms", at="5ms"), False),
    ],
)
def test_the_labs_own_work_on_the_timeline_is_not_taken_for_a_cost(event, has_cost):
    draft = Draft(topology="Bottleneck", steps=(Bulk(sender="server", receiver="client", size="1MB"), event))
    assert (Instructions() in draft.plan().keeps) == has_cost


def test_a_nudge_keeps_the_features_and_moves_the_numbers():
    transfer = Bulk(sender="server", receiver="client", size="1MB", sending=Socket(sndbuf="8KiB"))
    draft = Draft(topology="Bottleneck", options={"rtt": "10ms"}, steps=(transfer,))
    timed, sized = (Generator(1).nudged(draft, sizes=sizes) for sizes in (False, True))
    assert timed.features() == sized.features() == {"Socket.sndbuf"}
    assert timed.options.keys() == {"rtt", "slow"}
    assert timed.options["rtt"] != "10ms"
    assert timed.steps == draft.steps != sized.steps


def test_each_simpler_draft_lacks_one_thing():
    transfer = Bulk(sender="server", receiver="client", size="1MB", sending=Socket(nodelay=True))
    draft = Draft(topology="Bottleneck", options={"loss": Loss("1%")}, steps=(transfer, Vxlan()))
    lacking = [draft.features() - each.features() for _, each in smaller.with_less(draft)]
    assert lacking == [{"Vxlan"}, {"Link.loss", "Loss.share"}, {"Socket.nodelay"}]
    assert [each.steps[0].size for _, each in smaller.with_smaller_numbers(draft)] == ["400KB"]
