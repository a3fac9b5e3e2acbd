"""The base class of the backends in real time. Each subclass adds how it reaches its machines."""

import threading
from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager

from msgspec.structs import replace

from lab.backends import REAL_CLOCK, Backend, Setup, beyond_real_time, skip
from lab.backends.realtime.agent import Agent
from lab.backends.realtime.testbed import Testbed
from lab.evidence.block import Block, Survey
from lab.evidence.trial import Trial
from lab.guest import initramfs
from lab.guest.job import block, survey
from lab.guest.job.fabric import LinkOptions
from lab.guest.machine import GuestLost
from lab.guest.watchdog import WatchdogConfig
from lab.plan.plan import Plan
from lab.targets import Target


class RealTimeBackend(Backend):
    """Runs one trial at a time, each after `on_trial` has returned, so that arms can take turns."""

    name: str
    clock = REAL_CLOCK
    # At 10G a smaller burst lasts 100 us, and a real timer that is later than that costs the link its rate.
    links = LinkOptions(largest_burst_bytes=16 * 2**20)

    def __init__(self, setup: Setup, stop: threading.Event) -> None:
        self.watch = WatchdogConfig(stop=stop, watchdog_s=setup.watchdog_s)
        self.versions = {"agent": initramfs.agent_sha256()}

    @abstractmethod
    def agent(self, target: Target, preparation: bytes) -> AbstractContextManager[Agent]:
        """Starts an agent on the target's kernel, and gives it `preparation`, a job without trials."""

    @abstractmethod
    def testbed(self, plan: Plan, target: Target) -> AbstractContextManager[Testbed]:
        """Starts the agents for a plan. Raises what `skip` returns for one that it cannot run."""

    def survey(self, target: Target) -> Survey:
        try:
            with self.agent(target, block.prologue(target)) as agent:
                agent.send_job(survey.job(target))
                found = survey.read(agent.greeting + agent.next_frame(), agent.greeting, target)
                return replace(found, exact_cpu=True)  # enough so for trials of real seconds
        except GuestLost as lost:
            return Survey(failure=lost.failure)

    def run(
        self,
        plan: Plan,
        target: Target,
        seeds: tuple[int, ...],
        on_trial: Callable[[Trial], None],
    ) -> Block:
        done = Block(seeds=seeds)
        try:
            if reason := beyond_real_time(plan):
                raise skip(reason)
            with self.testbed(plan, target) as testbed:
                done.kernels = testbed.kernels()
                testbed.warm_up()
                done.links = testbed.check_links()
                done.kernel_log = tuple(testbed.kernel_log)
                for seed in seeds:
                    done.trials += (testbed.trial(seed),)
                    done.rejected, done.uncarried = testbed.rejected, testbed.uncarried
                    on_trial(done.trials[-1])
                if testbed.job.verifies:
                    done.verification = testbed.verify(seeds[0])
                    done.kernel_log = tuple(testbed.kernel_log)
        except GuestLost as lost:
            done.failure = lost.failure
        return done
