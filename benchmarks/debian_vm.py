"""The Debian image, running. Its only way in or out is ssh, forwarded from 127.0.0.1."""

import contextlib
import shutil
import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

from benchmarks import debian_image
from lab import process
from lab.errors import LabError

_BOOT_S = 900


@dataclass(frozen=True)
class Vm:
    folder: Path
    port: int
    inventory: Path  # Ansible's; the machine is called `vm`
    ssh_config: Path  # likewise

    def run(self, command: str, *, check: bool = True) -> str:
        return process.run(["ssh", "-F", self.ssh_config, "vm", command], timeout_s=1800, check=check).stdout


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def running(folder: Path) -> Iterator[Vm]:
    """Boots the copy of the image in `folder`, made if need be. Its console goes to console.log there."""
    disk, key = folder / "disk.qcow2", folder / debian_image.KEY
    if is_new := not disk.exists():
        image = debian_image.image()
        for name in (key.name, f"{key.name}.pub"):
            shutil.copy(image / name, folder)
        backing = ("-b", image / debian_image.DISK, "-F", "raw")
        process.run(["qemu-img", "create", "-f", "qcow2", *backing, disk], timeout_s=60)
    wheels, port = debian_image.wheels(), _free_port()
    vm = Vm(folder, port, folder / "inventory.ini", folder / "ssh_config")
    vm.ssh_config.write_text(
        f"Host vm\nHostName 127.0.0.1\nPort {port}\nUser admin\nIdentityFile {key}\nIdentitiesOnly yes\n"
        f"UserKnownHostsFile {folder}/known_hosts\nStrictHostKeyChecking accept-new\nConnectTimeout 60\n"
        "KexAlgorithms curve25519-sha256\n"  # the default takes seconds under emulation
    )
    vm.inventory.write_text(
        f"vm ansible_ssh_common_args='-F {vm.ssh_config}' ansible_python_interpreter=/usr/bin/python3\n"
    )
    argv = [
        *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "Nehalem", "-m", "2048", "-smp", "1"),
        *("-nodefaults", "-display", "none", "-vga", "std", "-serial", "chardev:console"),
        *("-chardev", f"file,id=console,path={folder}/console.log,append=on"),
        *("-drive", f"if=none,id=disk,file={disk},cache=unsafe"),
        *("-device", "nvme,drive=disk,serial=1,bootindex=0"),
        *("-drive", f"if=virtio,file={wheels},format=raw,readonly=on"),
        *("-nic", f"user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22"),
        *("-device", "virtio-rng-pci"),
    ]
    leaving, unplugged = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        power = pool.submit(_keep_running, argv, folder / "qemu.log", leaving, unplugged)
        try:
            deadline = time.monotonic() + _BOOT_S
            while not vm.run("echo up", check=False):
                if power.done() or time.monotonic() > deadline:
                    raise LabError(f"the VM did not come up. Its console.log and qemu.log are in {folder}.")
                time.sleep(2)
            if is_new:
                vm.run("sudo update-grub")
            try:
                yield vm
            finally:  # so that the disk can be booted again
                leaving.set()
                vm.run("sudo systemctl poweroff --force", check=False)
                wait([power], timeout=60)
        finally:
            unplugged.set()


def _keep_running(
    argv: process.Argv, log: Path, leaving: threading.Event, unplugged: threading.Event
) -> None:
    """Each reboot gets a new QEMU. After 7.2's own reset, a guest on a busy host has spun for minutes."""
    while not leaving.is_set():
        with log.open("ab") as file, process.spawn([*argv, "-no-reboot"], stdout=file, stderr=file) as qemu:
            while qemu.poll() is None:
                if unplugged.wait(0.5):
                    return
            if qemu.returncode:
                return
