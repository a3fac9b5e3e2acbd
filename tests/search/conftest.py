"""A made-up pair of kernels, on which a search takes seconds. A test says where the second one is worse."""

import dataclasses
from pathlib import Path
from random import Random

import pytest

from lab import backends, units
from lab.architectures import HOST
from lab.evidence.block import Block, Failure, StreamCheck, Survey, Verification
from lab.evidence.screening import ScreenedBlock, Screening
from lab.evidence.trial import Flow, Qdisc, Trial
from lab.targets import Target
from lab.targets.modules import Modules

VERSION = "Linux version 6.12.0-rc3-00123-gabcdef (bob@build7.corp.example.com) (gcc 12.2.0) #1 SMP"


@dataclasses.dataclass
class Effect:
    slower: float = 1
    dearer: float = 1
    cpu_share: float = 0
    counter: str = ""
    panics: bool = False
    error: str | None = None  # with which each flow ends
    corrupts: bool = False
    leaks: int = 0
    waits_s: float = 0
    only: str = ""  # the one workload that is short, and so may be slowed
    logs: tuple[str, ...] = ()


def streams(effect):
    sizes = {"sent_bytes": 9, "received_bytes": 9, "surplus_bytes": int(effect.corrupts)}
    return (StreamCheck(workload="any", sender="server", **sizes),)


class MadeUp(backends.Backend):
    name, clock = "virtual", backends.VIRTUAL_CLOCK

    def __init__(self):
        self.versions, self.blocks = {}, []
        self.fault = lambda plan, seed: None  # or an Effect
        self.in_judged_trials = True
        self.failure = None  # of each of the candidate's blocks
        self.effect_of = lambda target, seed: None  # on either target

    def resolve(self, spec, say):
        modules = Modules(architecture=HOST, release="6.1.0", place="nowhere")
        return Target(
            spec=spec,
            pinned=spec,
            kernel=Path(spec),
            architecture=HOST,
            release="6.1.0",
            sha256=spec,
            modules=modules,
        )

    def survey(self, target):
        sysctls = {"net.ipv4.a": "0", "net.ipv4.b": "0"} | {each.key: each.value for each in target.sysctls}
        return Survey(release="6.1.0", sysctls=sysctls, version=VERSION)

    def functions(self, target):
        return {"tcp_ack": "TCP", "tcp_probe": "TCP", "udp_rcv": "UDP", "kfree": "memory"}

    def _effect(self, plan, target, seed):
        return (target.spec == "new" and self.fault(plan, seed)) or self.effect_of(target, seed) or Effect()

    def _trial(self, plan, seed, effect):
        seconds = effect.slower * (0.05 + Random(seed).random() / 1e4)
        times = {
            "start_s": 0,
            "end_s": seconds,
            "connect_s": 1e-3,
            "latencies_s": (effect.waits_s or seconds,),
        }
        long = times | {"end_s": 1, "latencies_s": (1, 1)}
        ends = {"client": "client", "server": "server", "delivered_bytes": 10**5, "lost_share": 0}
        ends["error"] = effect.error
        drops = (
            Qdisc(
                link=link.ends,
                role="loss",
                kind="",
                sent_bytes=0,
                sent_packets=0,
                drops=1,
                overlimits=0,
                backlog_bytes=0,
            )
            for link in plan.network.links
            if link.loss
        )
        return Trial(
            seed=seed,
            duration_s=units.seconds(plan.deadline),
            cpu_busy_s=effect.dearer * (1e-2 + Random(seed).random() / 1e6),
            cpu_share=effect.cpu_share,
            flows=tuple(
                Flow(workload=name, **(times if effect.only in ("", name) else long), **ends)
                for name in plan.workload_names()
            ),
            counters={"server": {effect.counter: 9, "TcpRetransSegs": 1} if effect.counter else {}},
            qdiscs=tuple(drops),
            carried_bytes={path.name: 10**6 for path in plan.paths},
        )

    def run(self, plan, target, seeds, on_trial):
        self.blocks.append((target.spec, len(seeds)))
        effects = [self._effect(plan, target, s) if self.in_judged_trials else Effect() for s in seeds]
        if self.failure and target.spec == "new":
            return Block(seeds=seeds, failure=self.failure)
        if any(effect.panics for effect in effects):
            return Block(seeds=seeds, failure=Failure(kind="panic", message="Kernel panic"))
        trials = tuple(self._trial(plan, *each) for each in zip(seeds, effects, strict=True))
        for trial in trials:
            on_trial(trial)
        return Block(
            seeds=seeds,
            trials=trials,
            profile={"tcp_ack": 1},
            kernel_log=effects[0].logs,
            verification=Verification(seed=seeds[0], streams=streams(effects[0])),
        )

    def screen(self, requests, target, on_plan):
        screenings, grown = [], 0
        for plan, seed, verify, _ in requests:
            effect = self._effect(plan, target, seed)
            trial = self._trial(plan, seed, effect)
            instructions, grown = round(trial.cpu_busy_s * 1e9), grown + effect.leaks
            screenings.append(
                Screening(failure=Failure(kind="panic", message="Kernel panic"))
                if effect.panics
                else Screening(
                    values={metric.name: metric.measure(trial) for metric in plan.keeps if not verify},
                    streams=streams(effect) if verify else (),
                    unfinished=trial.unfinished(),
                    kernel_log=effect.logs,
                    packets=str(effect.slower),
                    instructions=instructions,
                    counters=trial.counters["server"],
                    profile={"tcp_ack": instructions, "kfree": 1},
                )
            )
        return ScreenedBlock(screenings=screenings, grown={"kmalloc-64": grown})


@pytest.fixture
def kernels(monkeypatch):
    made_up = MadeUp()
    made_up.effect = Effect
    monkeypatch.setattr(backends, "create", lambda *_: made_up)
    return made_up
