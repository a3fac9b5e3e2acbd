"""The guest is a machine that people ship on, and kernels that lack the lab's usual means still run."""

import dataclasses
import threading
from statistics import median

import pytest

from lab import (
    Batches,
    Bottleneck,
    Bulk,
    ChangeLink,
    Command,
    Dumbbell,
    Finishes,
    Goodput,
    Loopback,
    Program,
    Requests,
    backends,
    compare,
    make_plan,
    process,
    targets,
)
from lab.architectures import HOST
from lab.targets.modules import Modules

pytestmark = pytest.mark.guest

PINGS = Requests(client="client", server="server", count=40, think="1ms")


def test_the_cpu_is_a_servers_and_the_memory_caps_no_default(trial):
    facts = trial(Loopback(), Program(host="host", command=("cat", "/proc/cpuinfo", "/proc/meminfo")))
    words = facts.programs[0].output.split()
    assert ("EPYC-Rome" in words, "rep_good" in words, "rdrand" in words) == (True, True, False)
    assert int(words[words.index("MemTotal:") + 1]) * 1024 / 128 > 32 * 2**20


FLAGS_AFTER_CMPXCHG16B = r"""
#include <stdio.h>
static __int128 cell;
int main(void)
{
    unsigned long flags;
    asm volatile("pushfq; popfq; mov $0x1000000, %%r8; cmp %%r8, %%r9; cmpxchg16b %1; pushfq; pop %0"
                 : "=S"(flags), "+m"(cell) : : "rax", "rdx", "r8", "cc");
    printf("%lu", flags);
}
"""


@pytest.mark.skipif(HOST.uname != "x86_64", reason="only it has this instruction")
def test_the_kernel_does_without_cmpxchg16b_just_where_qemu_gets_it_wrong(trial, tmp_path):
    """With it, Debian's 6.12.122 had a double fault in the slab allocator, in one trial of a gate."""
    source, probe = tmp_path / "probe.c", tmp_path / "probe"
    source.write_text(FLAGS_AFTER_CMPXCHG16B)
    process.run(["gcc", "-static", "-mno-red-zone", "-o", probe, source], timeout_s=60)
    programs = (Program(host="host", command=each) for each in ((str(probe),), ("cat", "/proc/cpuinfo")))
    output = {each.workload: each.output for each in trial(Loopback(), *programs).programs}
    has_an_operand = bool(int(output["program1"]) & 0x1000000)
    assert ("cx16" in output["program2"].split()) != has_an_operand


def test_instructions_are_counted_without_the_kernels_help(trial):
    """A kernel that never stops its tick keeps no exact idle time, as newer ones never do."""
    sparse = Requests(client="host", server="host", count=5, think="3ms")
    busy_s = trial(Loopback(), sparse, cmdline=("nohz=off",), sample_every="1s").cpu_busy_s
    assert 1e-4 < busy_s < 2e-3


@pytest.mark.skipif(HOST.uname != "x86_64", reason="only its instructions cross pages")
@pytest.mark.parametrize("before_page_end", [5, 12, 100], ids=["across", "just_before", "far"])
def test_a_count_does_not_depend_on_where_code_lies(trial, tmp_path, before_page_end):
    def instructions(turns):
        source, program = tmp_path / "loop.s", tmp_path / f"loop{turns}"
        source.write_text(f"""
            .globl _start
            _start: mov ${turns}, %ecx; jmp 1f
            .balign 4096; .skip {4096 - before_page_end}
            1: nop; movabs $1 << 40, %rax; dec %ecx; jnz 1b
            mov $60, %eax; xor %edi, %edi; syscall
        """)
        process.run(["gcc", "-nostdlib", "-static", "-o", program, source], timeout_s=60)
        # A count is cut to the trial's duration, so the trial idles first.
        return 1e9 * trial(Loopback(), Program(host="host", command=(str(program),), at="5ms")).cpu_busy_s

    assert (instructions(200_001) - instructions(1)) / 200_000 == pytest.approx(4, abs=0.2)


@pytest.mark.parametrize(
    ("link", "least_ms", "most_ms"),
    [
        ({}, (19.9, 20.3), (19.9, 20.5)),
        ({"jitter": "4ms"}, (12, 17), (23, 28.5)),
        ({"reorder": "30%"}, (0, 10.5), (19.9, 20.5)),
    ],
)
def test_links_delay_without_netem(trial, link, least_ms, most_ms):
    latencies_ms = [
        1e3 * each for each in trial(Dumbbell(rtt="20ms", **link), PINGS, netem=False).flows[0].latencies_s
    ]
    assert least_ms[0] <= min(latencies_ms) <= least_ms[1]
    assert most_ms[0] <= max(latencies_ms) <= most_ms[1]


def test_batches_and_a_change_of_delay_work_without_netem(trial):
    net = Dumbbell(rtt="2ms", batches=Batches("8ms", toward="left"))
    latencies_s = (
        trial(net, PINGS, ChangeLink(net.bottleneck, delay="30ms", at="200ms"), netem=False)
        .flows[0]
        .latencies_s
    )
    assert 4e-3 < median(latencies_s[:15]) < 11e-3
    assert 0.06 <= latencies_s[-1] < 0.061


def test_a_command_gets_its_variables_without_netem(trial):
    def finishes(command):
        return not trial(
            Bottleneck(rtt="2ms"), Command(command, on="client"), PINGS, netem=False
        ).unfinished()

    assert finishes("ip route get $server")
    assert not finishes("ip route add unreachable $server")


def test_a_kernel_without_netem_passes_against_itself_and_has_lost_a_feature_against_one_with(stock):
    full = targets.resolve(stock)
    files = [file for file in full.kernel.parents[1].rglob("*.ko*") if "sch_netem" not in file.name]
    lean = dataclasses.replace(
        full, modules=Modules(architecture=HOST, release=full.release, place="here", files=files)
    )
    survey = backends.create(backends.Setup(watchdog_s=60), threading.Event()).survey
    assert (survey(full).has_netem, survey(lean).has_netem) == (True, False)

    transfer = Bulk(sender="server", receiver="client", size="200KB")
    plan = make_plan(Bottleneck(rtt="10ms"), transfer, given=Finishes(), keeps=Goodput())
    assert compare(plan, lean, lean).verdict == "pass"
    (lost,) = compare(plan, full, lean).scenarios
    assert (lost.checks, lost.metrics[0].verdict) == ({"settings": "regression"}, "pass")
    assert "lacks sch_netem" in lost.reasons[0]


def test_a_long_sysctl_is_read_whole(stock, tmp_path):
    ports = ",".join(map(str, range(1000, 1400, 2)))
    (tmp_path / "long.conf").write_text(f"net.ipv4.ip_local_reserved_ports = {ports}")
    target = targets.resolve(stock, sysctl_files=[tmp_path / "long.conf"])
    survey = backends.create(backends.Setup(watchdog_s=60), threading.Event()).survey(target)
    assert (survey.sysctls["net.ipv4.ip_local_reserved_ports"], survey.rejected) == (ports, {})
