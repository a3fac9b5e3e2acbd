"""Whole gates on disks that have the distribution's real kernel and no init."""

import json
from pathlib import Path

import pytest

from lab.results.folder import RunFolder
from lab.targets import resolve

pytestmark = pytest.mark.guest

SCENARIO = """
    from lab import *

    def test_transfer(lab):
        transfer = Bulk(sender="server", receiver="client", size="200KB")
        lab.check(Bottleneck(), transfer, given=Finishes(), keeps=Goodput(), never=SackOff)
"""
SACK_OFF = {"etc/sysctl.d/60-tuning.conf": b"# tuning\nnet.ipv4.tcp_sack = 0\n"}
HARDENING = b"""
net.ipv4.ip_forward = 0
net.ipv4.conf.all.rp_filter = 1
net.ipv4.conf.*.rp_filter = 1
net.ipv4.conf.all.accept_redirects = 0
net.ipv4.tcp_syncookies = 1
net.ipv4.tcp_tw_recycle = 0
kernel.exec-shield = 1
kernel.kptr_restrict = 2
net.ipv4.tcp_ecn = on
"""


@pytest.fixture(scope="module")
def files(stock):
    """A root file system with the stock kernel, and the modules that these tests use."""
    target = resolve(stock)
    names = "af_packet ipv6 veth sch_tbf sch_netem tcp_diag nf_conntrack tcp_bbr"
    return target.release, {
        "lib": "usr/lib",
        f"boot/vmlinuz-{target.release}": target.kernel.read_bytes(),
        **{
            f"usr/lib/modules/{target.release}/kernel/net/{module.name}.ko.zst": module.image
            for module in target.modules.load_order(names.split())
        },
    }


@pytest.fixture
def debian(disks, files):
    def build(more, cmdline=""):
        release, root = files
        menu = f"menuentry Debian {{\n linux /boot/vmlinuz-{release} root=/dev/sda1 ro {cmdline}\n}}\n"
        return disks.partitioned(
            "gpt", disks.ext4(root | {"boot/grub/grub.cfg": menu.encode()} | more, mib=32)
        )

    return build


@pytest.fixture
def gate(here):
    def run(baseline, candidate, *options):
        scenario = here.write("test_small.py", SCENARIO)
        return here.tcplab("gate", scenario, "--baseline", baseline, "--candidate", candidate, *options)

    return run


def assert_blames_the_file(outcome, image):
    assert outcome.code == 1, outcome
    assert outcome.json["scenarios"][0]["findings"][0]["signature"] == "sack-off"
    assert outcome.json["differences"] == [
        f"net.ipv4.tcp_sack: 1 -> 0 ({image}:/etc/sysctl.d/60-tuning.conf:2)"
    ]


def test_one_sysctl_file_fails_a_qcow2_and_the_run_replays_without_the_images(here, disks, debian, gate):
    good, bad = (disks.convert(debian(more), "qcow2") for more in ({}, SACK_OFF))
    outcome = gate(good.name, bad.name, "--json")
    assert_blames_the_file(outcome, bad.name)
    good.rename(bad)
    replayed = here.tcplab("replay", outcome.json["run"], "--json")
    assert (replayed.code, replayed.json["same"]) == (0, True), replayed


def test_one_sysctl_file_fails_xfs_with_bls(disks, files, gate):
    release, root = files
    boot = {
        "boot/grub2/grub.cfg": b'load_env\nset default="${saved_entry}"\nblscfg\n',
        "boot/grub2/grubenv": b"saved_entry=a\nkernelopts=ro\n",
        "boot/loader/entries/a.conf": f"linux /boot/vmlinuz-{release}\noptions $kernelopts".encode(),
    }
    good, bad = (disks.partitioned("gpt", disks.xfs(root | boot | more)) for more in ({}, SACK_OFF))
    outcome = gate(good.name, bad.name)
    assert outcome.code == 1, outcome
    assert f"net.ipv4.tcp_sack: 1 -> 0 ({bad.name}:/etc/sysctl.d/60-tuning.conf:2)" in outcome.text
    assert "with the baseline and the candidate judged by files alone" in outcome.text


def test_the_file_is_the_cause_and_not_a_kernel_parameter_beside_it(here, debian, gate):
    gate(debian({}).name, debian(SACK_OFF, "thash_entries=4096").name, "--no-explain")
    (found,) = here.tcplab("explain", "--json").json["scenarios"]
    assert [each["key"] for each in found["settings"]] == ["net.ipv4.tcp_sack"]


def test_one_sysctl_file_fails_an_ami(account, debian, gate):
    good, bad = (account.register(debian(more)) for more in ({}, SACK_OFF))
    assert_blames_the_file(gate(good, bad, "--json"), bad)


def test_ordinary_hardening_passes_and_the_images_settings_reach_the_guest(debian, gate):
    hardening = {
        "etc/sysctl.d/99-hard.conf": HARDENING + b"-net.netfilter.nf_conntrack_acct = x",
        "etc/modprobe.d/hard.conf": b"install sctp /bin/true\noptions nf_conntrack acct=1\n",
        "etc/modules-load.d/firewall.conf": b"nf_conntrack\n",
    }
    hard = debian(hardening, "thash_entries=4096 audit=1").name
    outcome = gate(debian({}).name, hard, "--json")
    assert outcome.code == 0, outcome
    lacking = [warning.split()[-2] for warning in outcome.json["warnings"] if "the kernel has no" in warning]
    assert lacking == ["net.ipv4.tcp_tw_recycle", "kernel.exec-shield"]
    warnings, differences = ("\n".join(outcome.json[key]) for key in ("warnings", "differences"))
    assert "the guest boots without audit=1" in warnings
    assert "the kernel rejects net.ipv4.tcp_ecn = on" in warnings
    assert f"eth0.rp_filter: 0 -> 1 ({hard}:/etc/sysctl.d/99-hard.conf:4)" in differences
    assert f"candidate: kernel parameter thash_entries=4096 ({hard}:/boot/grub/grub.cfg:2)" in differences
    assert f"candidate: options nf_conntrack acct=1 ({hard}:/etc/modprobe.d/hard.conf:2)" in differences
    assert "kernel parameter ro" not in differences

    survey = json.loads(Path(outcome.json["run"], "run.json").read_text())["targets"]["candidate"]["survey"]
    assert "thash_entries=4096" in survey["cmdline"]
    assert survey["sysctls"]["net.ipv4.conf.eth0.rp_filter"] == "1"
    assert survey["sysctls"]["net.ipv4.tcp_max_tw_buckets"] == "2048"  # half of thash_entries
    # The file's line for this key fails, and only makes the survey read what the module's option set.
    assert survey["sysctls"]["net.netfilter.nf_conntrack_acct"] == "1"


def test_a_congestion_control_that_an_image_loads_and_selects_is_the_one_measured(debian, gate):
    selected = {"etc/sysctl.d/50-cc.conf": b"net.ipv4.tcp_congestion_control = bbr\n"}
    loaded = selected | {"etc/modules-load.d/cc.conf": b"tcp_bbr\n"}
    outcome = gate(debian({}).name, debian(loaded).name, "--json", "--trials", 1)
    folder = RunFolder.open(Path(outcome.json["run"]))
    for arm, algorithm in (("baseline", "cubic"), ("candidate", "bbr")):
        assert {each.congestion for each in folder.trial("small::transfer", arm, 10000).sockets} == {
            algorithm
        }
