"""The job for screening: one trial each of many plans, with no link check, and what is kept of each."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from lab.evidence.screening import Screening, packet_digest
from lab.guest.job import records, wiring
from lab.guest.job.block import BlockJob
from lab.guest.job.ops import ROOT_NODE
from lab.guest.job.trials import TrialReader, stream_checks
from lab.plan import recipes
from lab.plan.events import Capture, Command, LoadModule, Sysctl
from lab.plan.network import Network
from lab.plan.plan import Plan
from lab.plan.workloads import Program, Requests
from lab.targets import Target

_MOST_PACKETS = 2000


class ScreenRequest(NamedTuple):
    plan: Plan
    seed: int
    verify: bool = False  # check every byte, at the price of the figures
    count_memory: bool = False  # before and after the block that it is in


class ScreeningJob:
    """One plan's part of the job. `sysctls` has the target's own values, which are put back afterwards."""

    def __init__(self, request: ScreenRequest, target: Target, sysctls: Mapping[str, str]) -> None:
        plan, self._request = request.plan, request
        events = (event for event in plan.events if not isinstance(event, Capture))
        end = min(plan.workloads[0].hosts(plan.network), key=plan.network.hosts.index)
        watched = replace(plan, events=(*events, Capture(on=end, packets=_MOST_PACKETS, inside=True)))
        self.block = BlockJob(watched, target)
        # A setting may be the whole machine's, and so outlast its namespace.
        keys = [key for event in plan.events if isinstance(event, Sysctl) for key in event.settings]
        undo = (wiring.pin(ROOT_NODE, key, sysctls[key], optional=True) for key in keys if key in sysctls)
        self.ops = self.block.lone_trial(request.seed, verify=request.verify) + b"".join(undo)
        unknown = any(
            isinstance(step, LoadModule | Program)
            or (isinstance(step, Command) and not recipes.name_of(step))
            for step in (*plan.events, *plan.workloads)
        )
        self.counts_memory = request.count_memory
        self.runs_alone = unknown or any(key not in sysctls for key in keys)

    def read(self, frame: list[records.Record]) -> Screening:
        job, verify = self.block, self._request.verify
        trial = TrialReader(frame, job.fabric, job.tasks).read(self._request.seed)
        values = {metric.name: metric.measure(trial) for metric in job.plan.keeps if not verify}
        counters = sum(map(Counter, trial.counters.values()), Counter[str]())
        counters.update({f"{q.role} drops": trial.drops(q.role) for q in trial.qdiscs if q.drops})
        states = {word for s in trial.sockets for word in (s.state, s.ca_state, s.timer) if word}
        return Screening(
            values={name: value for name, value in values.items() if value is not None},
            unfinished=trial.unfinished(),
            packets=packet_digest(next(iter(trial.captures.values()), b"")),
            instructions=round(trial.cpu_busy_s * 1e9),
            counters=dict(counters),
            states=tuple(sorted(states)),
            kernel_log=trial.kernel_log,
            streams=tuple(stream_checks(frame, job.plan.workload_names())),
        )


def warm_up(target: Target) -> bytes:
    """A trial to throw away, so that no plan pays for what the kernel does on its first connection."""
    plan = Plan(network=Network(hosts=("host",)), workloads=(Requests(client="host", server="host"),))
    return BlockJob(plan, target).lone_trial(0, verify=False)


def preparation(jobs: Sequence[ScreeningJob], target: Target) -> bytes:
    """What all these plans need of the machine, with each module and file once."""
    blocks = [job.block for job in jobs]
    files = {path: digest for block in blocks for path, digest in block.plan.files.items()}
    leader = max(blocks, key=lambda block: block.asks_for_modules)
    further = [name for block in blocks for name in block.modules()]
    return BlockJob(replace(leader.plan, files=files), target).preparation(target, further)
