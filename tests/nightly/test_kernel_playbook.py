"""kernel.yml's decisions, on a machine of shell scripts. benchmarks/debian_playbooks.py has a real one."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from benchmarks.debian_image import make_deb
from lab import process

PLAYBOOKS = Path(__file__).parents[2] / "playbooks"
OLDEST, NEWEST = "/usr/bin/ansible-playbook", Path(sys.executable).with_name("ansible-playbook")
OLD, NEW = "1.0-old", "2.0-new"
MENU = "submenu 'More' --id 'more' {{\n\tmenuentry 'a' --id 'gnulinux-{}-advanced-x' {{\n\t}}\n}}\n"

# $M is the machine's folder. A machine that is `down` comes back only by its timer.
PROGRAMS = {
    "ssh": """
        for command; do [ "$command" = -O ] && exit; done
        PATH=$M/bin:$PATH sh -c "$command" > $M/said; code=$?
        [ -e $M/down ] || { cat $M/said; exit $code; }
        [ "$(cat $M/timer)" = active ] && rm $M/down && $M/bin/boot
        exit 255
    """,
    "boot": f"""
        cp $M/default $M/running
        [ -e $M/next ] && [ ! -e $M/panics ] && cp $M/next $M/running
        rm -f $M/next
        echo inactive > $M/timer
        [ "$(cat $M/running)" = {NEW} ] && [ -e $M/enabled ] && echo active > $M/timer
        true
    """,
    "systemctl": """
        case $1 in
            enable) touch $M/enabled ;;
            restart) echo active > $M/timer ;;
            stop) echo inactive > $M/timer ;;
            is-active) cat $M/timer ;;
        esac
    """,
    "uname": '[ "$1" = -r ] && exec cat $M/running; exec /bin/uname "$@"',
    "grub-set-default": "echo \"$1\" | sed 's/more>gnulinux-//; s/-advanced-x//' > $M/default",
    "grub-reboot": "echo \"$1\" | sed 's/more>gnulinux-//; s/-advanced-x//' > $M/next",
    "grub-editenv": "rm -f $M/next",
    **dict.fromkeys(("grub-probe", "update-grub", "apt-get", "apt-cache"), "true"),
}


def disarmed(tasks):
    """With no task that could reach this machine's own power or package lists."""
    for task in tasks:
        for module, stand_in in (("ansible.builtin.reboot", "boot"), ("ansible.builtin.apt", "apt-get")):
            if task.pop(module, None):
                task["ansible.builtin.command"] = stand_in
        for key in ("tasks", "block", "rescue", "always"):
            disarmed(task.get(key, ()))
    return tasks


class Machine:
    def __init__(self, folder):
        self.folder = folder
        for part in ("bin", "etc/default/grub.d", "etc/systemd/system", "boot/grub"):
            (folder / part).mkdir(parents=True)
        for name, text in PROGRAMS.items():
            (folder / "bin" / name).write_text(f"#!/bin/sh\nM={folder}\n{text}\n")
            (folder / "bin" / name).chmod(0o755)
        (folder / "boot/grub/grub.cfg").write_text(MENU.format(OLD) + MENU.format(NEW))
        self.set(running=OLD, default=OLD, timer="inactive")
        shutil.copytree(PLAYBOOKS, folder / "playbooks")
        for name in ("kernel.yml", "tasks/try-kernel.yml", "files/grub-entry"):
            text = (PLAYBOOKS / name).read_text().replace("ansible_facts.service_mgr == 'systemd'", "true")
            text = text.replace(" /etc/", f" {folder}/etc/").replace(" /boot/", f" {folder}/boot/")
            if name.endswith(".yml"):
                text = yaml.safe_dump(disarmed(yaml.safe_load(text)))
                assert "builtin.reboot" not in text
            (folder / "playbooks" / name).write_text(text)

    def set(self, **files):
        for name, text in files.items():
            (self.folder / name).write_text(f"{text}\n")

    def state(self):
        return tuple((self.folder / name).read_text().strip() for name in ("running", "default", "timer"))

    def play(self, ansible=NEWEST, **variables):
        variables |= {
            "tcplab_kernel": f"linux-image-{NEW}",
            "ansible_become": False,
            "ansible_python_interpreter": sys.executable,
            "ansible_remote_tmp": str(self.folder / "tmp"),
            "ansible_ssh_executable": str(self.folder / "bin/ssh"),
            "ansible_ssh_transfer_method": "piped",
        }
        argv = [ansible, "-i", "machine,", "-e", json.dumps(variables), self.folder / "playbooks/kernel.yml"]
        settings = {"LC_ALL": "C.UTF-8", "ANSIBLE_HOME": str(self.folder), "ANSIBLE_PIPELINING": "1"}
        return process.run(argv, timeout_s=900, env=settings, check=False)


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_a_kernel_that_verifies_becomes_the_default(machine):
    done = machine.play(OLDEST, tcplab_verify="true")
    assert (done.returncode, machine.state()) == (0, (NEW, NEW, "inactive")), done.stdout
    assert not any(machine.folder.glob("etc/systemd/system/*"))


@pytest.mark.parametrize(
    ("files", "verify", "says"),
    [
        ({"panics": ""}, "true", "did not come up"),
        ({}, "false", "failed its verification"),
        ({}, "touch {}/down", "failed its verification"),
    ],
    ids=["panics", "unverified", "lost-while-verifying"],
)
def test_any_other_falls_back(machine, files, verify, says):
    machine.set(**files)
    done = machine.play(tcplab_verify=verify.format(machine.folder))
    assert (done.returncode, machine.state()) == (2, (OLD, OLD, "inactive")), done.stdout
    assert f"{NEW} {says}. The machine runs {OLD}." in done.stdout
    assert not any(machine.folder.glob("etc/systemd/system/*"))


@pytest.mark.parametrize(
    ("timer", "verify", "code"), [("active", "true", 2), ("inactive", "false", 2), ("inactive", "true", 0)]
)
def test_a_kernel_that_already_runs_passes_only_if_it_verifies_and_is_not_on_trial(
    machine, timer, verify, code
):
    machine.set(running=NEW, timer=timer)
    done = machine.play(tcplab_verify=verify)
    assert (done.returncode, "changed=0" in done.stdout) == (code, True), done.stdout
    assert ("still on trial" in done.stdout) == (timer == "active")


@pytest.mark.parametrize("rebuilt", [None, f"boot/vmlinuz-{OLD}", f"lib/modules/{OLD}/veth.ko.xz"])
def test_another_build_of_the_running_release_is_not_taken_for_it(machine, tmp_path, rebuilt):
    for root in (tmp_path / "package", tmp_path / "installed"):
        for file in (root / f"boot/vmlinuz-{OLD}", root / f"lib/modules/{OLD}/veth.ko.xz"):
            file.parent.mkdir(parents=True)
            file.write_text("one")
    if rebuilt:
        (tmp_path / "package" / rebuilt).write_text("two")
    deb = make_deb(tmp_path / "package", "linux-image-test", tmp_path / "test.deb")
    settings = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "DPKG_ROOT": str(tmp_path / "installed")}
    done = process.run(
        ["sh", PLAYBOOKS / "files/kernel-release", deb], timeout_s=60, env=settings, check=False
    )
    assert (done.returncode, "would overwrite" in done.stderr) == (bool(rebuilt), bool(rebuilt)), done.stderr
