"""Real Debian 12 images that differ by one change, built with mmdebstrap, GRUB and the usual mkfs.

Needs root, mmdebstrap, e2fsprogs, btrfs-progs, dosfstools, mtools and fdisk, and for another architecture
qemu-user-static. No loop device is mounted.
"""

import shutil
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from lab import architectures, process

_PACKAGES = (
    *("linux-image-cloud-{0}", "initramfs-tools", "zstd", "grub-efi-{0}-bin", "btrfs-progs"),
    *("systemd-sysv", "udev", "dbus", "kmod", "procps", "iproute2", "ethtool", "nftables", "nginx-light"),
)
_MIB = 1 << 20
_ESP_MIB, _ROOT_MIB = 40, 2000
_APT = "DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends"
_DHCP = "[Match]\nName=en*\n[Network]\nDHCP=yes\n"
_FIREWALL = """flush ruleset
table inet filter {{
    chain input {{
        type filter hook input priority filter; policy drop;
        {first}
        ct state established,related accept
        ct state invalid drop
        iifname "lo" accept
        meta l4proto 58 accept
        tcp dport {{ {ports} }} accept
    }}
    chain output {{
        type filter hook output priority filter; policy accept;
        {output}
    }}
}}
"""


def _firewall(first: str = "", ports: str = "22, 80", output: str = "") -> dict[str, str]:
    return {"etc/nftables.conf": _FIREWALL.format(first=first, ports=ports, output=output)}


@dataclass(frozen=True, kw_only=True)
class Variant:
    """An image: that of `base`, or else a new installation, with these packages, files and commands."""

    base: str | None = "plain"
    packages: str = ""
    files: Mapping[str, str] = field(default_factory=dict)
    commands: str = ""
    # The lab cannot take a kernel out of btrfs, so those boot by the image's own GRUB.
    disk: Literal["ext4", "btrfs-bios", "btrfs-uefi", "stale-uuid"] = "ext4"
    architecture: str = "amd64"


_PLAIN = Variant(
    base=None,
    files={"etc/systemd/network/50-wired.network": _DHCP, "etc/hostname": "web\n"},
    commands="systemctl enable systemd-networkd",
)
_PROFILE = "[main]\ninclude=virtual-guest\n[sysctl]\n"
_CONNECTION = "[connection]\nid=wired\ntype=ethernet\n[ipv4]\nmethod=auto\n"
_CONNECTION_FILE = "etc/NetworkManager/system-connections/wired.nmconnection"
# While it is enabled, ufw would also change the running firewall.
_UFW = "turn() {{ sed -i /^ENABLED/s/=.*/=$1/ /etc/ufw/ufw.conf; }}; turn no; {}; turn yes"
VARIANTS = {
    "plain": _PLAIN,
    "rebuilt": _PLAIN,
    "new-package": Variant(packages="rsync"),
    "firewall": Variant(
        files=_firewall(),
        commands="nft --check -f /etc/nftables.conf; systemctl enable nftables",
    ),
    "another-port": Variant(base="firewall", files=_firewall(ports="22, 80, 8443")),
    "sack-by-unit": Variant(
        files={
            "etc/systemd/system/tune.service": "[Service]\nType=oneshot\n"
            "ExecStart=/sbin/sysctl -w net.ipv4.tcp_sack=0\n[Install]\nWantedBy=multi-user.target\n"
        },
        commands="systemctl enable tune",
    ),
    "initcwnd": Variant(
        files={
            "etc/systemd/network/50-wired.network": f"{_DHCP}[DHCPv4]\nUseGateway=no\n"
            "[Route]\nGateway=_dhcp4\nInitialCongestionWindow=1\n"
        }
    ),
    "offloads-off": Variant(
        files={
            "etc/udev/rules.d/90-nic.rules": 'ACTION=="add", SUBSYSTEM=="net", KERNEL!="lo", '
            'RUN+="/sbin/ethtool -K $name gro off tso off"\n'
        }
    ),
    "shaper": Variant(
        files={
            "etc/rc.local": "#!/bin/sh\ntc qdisc add dev ens3 root tbf rate 50mbit burst 32k latency 50ms\n"
        },
        commands="chmod +x /etc/rc.local",
    ),
    "mss-clamp": Variant(
        base="firewall", files=_firewall(output="tcp flags syn tcp option maxseg size set 536")
    ),
    "icmp-dropped": Variant(base="firewall", files=_firewall(first="ip protocol 1 drop")),
    "no-root": Variant(disk="stale-uuid"),
    "cloud": Variant(
        packages="tuned cloud-init netplan.io",
        files={
            "etc/tuned/site/tuned.conf": _PROFILE,
            "etc/tuned/active_profile": "site\n",
            "etc/tuned/profile_mode": "manual\n",
            "etc/cloud/cloud.cfg.d/50-site.cfg": "ssh_genkeytypes: [ed25519]\n",
        },
    ),
    "sack-by-tuned": Variant(
        base="cloud", files={"etc/tuned/site/tuned.conf": f"{_PROFILE}net.ipv4.tcp_sack=0\n"}
    ),
    "sack-by-cloud-init": Variant(
        base="cloud",
        files={"etc/cloud/cloud.cfg.d/60-net.cfg": "runcmd:\n  - sysctl -w net.ipv4.tcp_sack=0\n"},
    ),
    "ufw": Variant(
        packages="ufw",
        commands=_UFW.format("ufw allow 22/tcp; ufw limit 2222/tcp"),
        disk="btrfs-uefi",
    ),
    "ufw-another-port": Variant(base="ufw", commands=_UFW.format("ufw allow 8443/tcp")),
    # The tools of Fedora and RHEL.
    "firewalld": Variant(
        packages="dracut network-manager firewalld",
        files={_CONNECTION_FILE: _CONNECTION},
        commands=f"chmod 600 /{_CONNECTION_FILE}; systemctl disable systemd-networkd",
        disk="btrfs-bios",
    ),
    "offloads-by-networkmanager": Variant(
        base="firewalld",
        files={_CONNECTION_FILE: f"{_CONNECTION}[ethtool]\nfeature-gro=false\nfeature-tso=false\n"},
        disk="btrfs-bios",
    ),
}
VARIANTS["arm64"] = replace(_PLAIN, architecture="arm64")
VARIANTS["arm64-new-package"] = replace(VARIANTS["new-package"], base="arm64", architecture="arm64")
VARIANTS["arm64-sack-by-unit"] = replace(VARIANTS["sack-by-unit"], base="arm64", architecture="arm64")


def _run(*argv: object) -> None:
    process.run(list(map(str, argv)), timeout_s=3600)


def _has_bios(variant: Variant) -> bool:
    return variant.architecture == "amd64"


def _in_root(root: Path, script: str) -> None:
    """With mounts and a network that end with it. The packages have been fetched before."""
    mounts = 'mount -t proc proc "$0/proc" && chroot "$0" sh -ec "$1"'
    _run("unshare", "--mount", "--net", "sh", "-c", mounts, root, script)


def _root(name: str, folder: Path) -> Path:
    variant, root, draft = VARIANTS[name], folder / f"{name}.root", folder / f"{name}.draft"
    if root.exists():
        return root
    base = variant.base and _root(variant.base, folder)
    shutil.rmtree(draft, ignore_errors=True)
    if base:
        _run("cp", "-a", base, draft)
    else:
        packages = ",".join(_PACKAGES).format(variant.architecture) + ",grub-pc-bin" * _has_bios(variant)
        _run(
            *("unshare", "--mount", "mmdebstrap", "--variant=apt", f"--include={packages}"),
            f"--architectures={variant.architecture}",
            *("--dpkgopt=force-unsafe-io", "--skip=cleanup/apt/lists", "bookworm", draft),
        )
    if variant.packages:
        (policy := draft / "usr/sbin/policy-rc.d").write_text("#!/bin/sh\nexit 101\n")  # starts no service
        policy.chmod(0o755)
        _run("chroot", draft, "sh", "-c", f"{_APT} --download-only {variant.packages}")
        _in_root(draft, f"{_APT} {variant.packages}; apt-get clean; rm /usr/sbin/policy-rc.d")
    for path, text in variant.files.items():
        (draft / path).parent.mkdir(parents=True, exist_ok=True)
        (draft / path).write_text(text)
    _in_root(draft, variant.commands)
    return draft.rename(root)


def build(name: str, folder: Path) -> Path:
    """A qcow2 with an EFI partition and a root. Each has new UUIDs, as a real rebuild has."""
    image, raw, part = (folder / f"{name}.{suffix}" for suffix in ("qcow2", "raw", "part"))
    if image.exists():
        return image
    root, kind, identity = _root(name, folder), VARIANTS[name].disk, uuid.uuid4()
    [kernel] = (path.name for path in root.glob("boot/vmlinuz-*"))
    named = uuid.uuid4() if kind == "stale-uuid" else identity
    (root / "boot/grub").mkdir(exist_ok=True)
    (root / "boot/grub/grub.cfg").write_text(
        f"set timeout=0\nmenuentry Debian {{\n linux /boot/{kernel} root=UUID={named} ro quiet\n"
        f" initrd /boot/{kernel.replace('vmlinuz', 'initrd.img')}\n}}\n"
    )
    (root / "etc/fstab").write_text(f"UUID={identity} / auto defaults 0 0\n")
    platform, where = "i386-pc", "/tmp/core.img"
    if kind == "btrfs-uefi" or not _has_bios(VARIANTS[name]):
        architecture = architectures.named(VARIANTS[name].architecture)
        assert architecture
        platform, where = f"{architecture.grub}-efi", f"/tmp/{architecture.efi_loader}"
    modules = "part_msdos ext2 btrfs linux normal" + " biosdisk" * (platform == "i386-pc")
    _in_root(root, f"grub-mkimage -O {platform} -p '(,msdos2)/boot/grub' -o {where} {modules}")

    starts = _MIB, (1 + _ESP_MIB) * _MIB
    with raw.open("wb") as disk:
        if platform == "i386-pc":
            first = (root / "usr/lib/grub/i386-pc/boot.img").read_bytes()[:440].ljust(512, b"\0")
            disk.write(first + (root / where[1:]).read_bytes())
        disk.truncate(starts[1] + _ROOT_MIB * _MIB)
    table = f"label: dos\\n{starts[0] // 512},{_ESP_MIB}M,ef\\n{starts[1] // 512},,83,*\\n"
    _run("sh", "-c", 'printf "$1" | sfdisk -q --no-tell-kernel --wipe never "$0"', raw, table)
    _run("mkfs.vfat", "-F", 16, "-s", 4, "--offset", starts[0] // 512, raw, _ESP_MIB * 1024)
    if platform != "i386-pc":
        _run("mmd", "-i", f"{raw}@@{starts[0]}", "::EFI", "::EFI/BOOT")
        _run("mcopy", "-i", f"{raw}@@{starts[0]}", root / where[1:], "::EFI/BOOT")
    part.unlink(missing_ok=True)
    _run("truncate", "-s", f"{_ROOT_MIB}M", part)
    mkfs = ("mkfs.btrfs", "--rootdir") if kind.startswith("btrfs") else ("mkfs.ext4", "-d")
    _run(*mkfs, root, "-q", "-U", identity, part)
    _run("dd", f"if={part}", f"of={raw}", "bs=1M", f"seek={starts[1] // _MIB}", "conv=sparse,notrunc")
    _run("qemu-img", "convert", "-O", "qcow2", raw, part)
    raw.unlink()
    if name not in (each.base for each in VARIANTS.values()):
        shutil.rmtree(root)
    return part.rename(image)
