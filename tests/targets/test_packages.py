import io
import os
import tarfile

import pytest

from lab import architectures
from lab.errors import InputError, LabError
from lab.targets import resolve
from lab.targets.packages import apt, deb
from lab.targets.unpacking import Unpacker

VETH = "./lib/modules/6.1.0-test/kernel/veth.ko"


def test_image_and_modules_may_be_packaged_apart(make, tmp_path, own_cache):
    image = make.deb(tmp_path / "image.deb", {"./boot/vmlinuz-6.1.0-test": make.bzimage()})
    files = {f"./usr/{VETH[2:]}": make.module(), "./boot/config-6.1.0-test": b"CONFIG_VETH=m"}
    target = resolve(f"{image},{make.deb(tmp_path / 'modules.deb', files)}")
    assert target.kernel.read_bytes() == make.bzimage()
    assert target.config.read_bytes() == b"CONFIG_VETH=m"
    assert target.modules.load_order(["veth"])[0].image == make.module()
    assert resolve(target.pinned).kernel == target.kernel


def test_a_package_rewritten_in_place_is_read_again(make, tmp_path, own_cache):
    for release in ("6.1.0", "6.2.0"):
        package = make.deb(tmp_path / "k.deb", {"./boot/vmlinuz": make.bzimage(release)})
        assert resolve(str(package)).release == release


def test_links_in_a_package_are_not_followed(make, tmp_path, own_cache):
    outside = make.tree(tmp_path / "outside", {"stp.ko": make.module()})
    files = {
        "./boot/vmlinuz": make.bzimage(),
        "./lib/modules/6.1.0-test/stp.ko": str(outside / "stp.ko"),
        "./lib/modules/6.1.0-test/kernel": str(outside),
        VETH: make.module(),
        str(outside / "absolute.ko"): make.module(),
    }
    target = resolve(str(make.deb(tmp_path / "k.deb", files)))
    assert [module.name for module in target.modules.load_order(["stp", "veth"])] == ["veth"]
    assert [file.name for file in outside.iterdir()] == ["stp.ko"]


@pytest.mark.parametrize(
    ("files", "architecture", "cause"),
    [
        (lambda make: {"./boot/vmlinuz": make.bzimage()}, "s390x", "a package for s390x"),
        (lambda make: {VETH: make.module()}, "amd64", "holds no kernel"),
        (lambda make: {"./boot/vmlinuz": b"text"}, "amd64", r"vmlinuz in .*k\.deb is not a kernel"),
        (lambda make: {f"./boot/vmlinuz-{n}": make.bzimage(n) for n in "56"}, "amd64", "several kernels"),
        (lambda make: {"./boot/vmlinuz": make.bzimage("5.4"), VETH: make.module()}, "amd64", "belong to 6.1"),
        (lambda make: {"./lib/modules/../../../../x.ko": b""}, "amd64", "leads out of the package"),
    ],
)
def test_a_bad_package_is_refused_and_not_cached(make, tmp_path, own_cache, files, architecture, cause):
    package = make.deb(tmp_path / "k.deb", files(make), architecture=architecture)
    with pytest.raises(InputError, match=cause):
        resolve(str(package))
    assert not [path for path in (own_cache / "packages").iterdir() if path.is_dir()]


@pytest.mark.parametrize("keep", [30, 200, -100, -10])
def test_a_cut_package_is_refused(make, tmp_path, own_cache, keep):
    package = make.deb(tmp_path / "k.deb", {"./boot/vmlinuz": make.bzimage(), VETH: make.module()})
    package.write_bytes(package.read_bytes()[:keep])
    with pytest.raises(InputError, match="cut short or damaged"):
        resolve(str(package))


def as_ubuntu_packs_it(make, release):
    image, modules, extra = (f"linux-{part}-{release}" for part in ("image", "modules", "modules-extra"))
    either_image = f"{image} | linux-image-unsigned-{release}"
    return [
        ("linux-image-generic", release, f"{image}, {extra}, linux-firmware", {}),
        (image, "1", f"linux-base (>= 4.5), {modules}", {"./boot/vmlinuz": make.bzimage(release)}),
        (modules, "1", either_image, {f"./lib/modules/{release}/veth.ko": make.module(release=release)}),
        (extra, "1", either_image, {f"./lib/modules/{release}/stp.ko": make.module(release=release)}),
    ]


def test_a_metapackage_is_followed_afresh_and_its_old_kernel_stays_pinned(make, publish):
    publish(*as_ubuntu_packs_it(make, "6.8.0"))
    said = []
    old = resolve("apt:linux-image-generic", say=said.append)
    assert [module.name for module in old.modules.load_order(["veth", "stp"])] == ["veth", "stp"]
    assert resolve("apt:linux-image-generic", say=said.append).kernel == old.kernel
    assert resolve(old.pinned, say=said.append).kernel == old.kernel
    assert len(said) == 3

    publish(*as_ubuntu_packs_it(make, "6.11.0"))
    assert resolve("apt:linux-image-generic").release == "6.11.0"
    assert resolve(old.pinned).kernel == old.kernel


def test_a_version_can_be_chosen(make, publish):
    publish(*(("linux-image-x", v, "", {"./boot/vmlinuz": make.bzimage(f"6.{v}")}) for v in "12"))
    assert resolve("apt:linux-image-x").release == "6.2"
    assert resolve("apt:linux-image-x=1").release == "6.1"
    for spec in ("apt:linux-image-x=3", "apt:linux-image-."):
        with pytest.raises(InputError, match="apt offers no package"):
            resolve(spec)


def test_a_failed_download_says_to_update(make, publish, tmp_path):
    publish(("linux-image-x", "1", "", {"./boot/vmlinuz": make.bzimage()}))
    (tmp_path / "pool/linux-image-x_1_amd64.deb").unlink()
    with pytest.raises(LabError, match="apt-get update"):
        resolve("apt:linux-image-x")


@pytest.mark.parametrize("package", ["linux-image-cloud-amd64", "linux-image-6.12-cloud-amd64"])
def test_debians_own_kernels(package):
    if not apt.available() or apt.look_up(package) is None:
        pytest.skip(f"apt offers no {package} here")
    target = resolve(f"apt:{package}")
    assert target.release.endswith("-cloud-amd64")
    modules = target.modules.load_order(["bridge", "tcp_diag"])
    assert [module.name for module in modules] == ["llc", "stp", "bridge", "inet_diag", "tcp_diag"]
    assert all(module.image.startswith(b"\x7fELF") for module in modules)
    assert all(module.image.endswith(b"~Module signature appended~\n") for module in modules)


def test_a_hard_link_is_a_copy_from_the_package_and_never_from_the_host(make, tmp_path, own_cache):
    files = {"./boot/vmlinuz": make.bzimage(), VETH: make.module()}
    stp = "./lib/modules/6.1.0-test/stp.ko"
    target = resolve(str(make.deb(tmp_path / "k.deb", files | {stp: make.hard_link(VETH)})))
    assert target.modules.why_missing("stp") is None
    outside = make.tree(tmp_path, {"stp.ko": make.module()}) / "stp.ko"
    with pytest.raises(InputError, match="is a hard link to"):
        resolve(str(make.deb(tmp_path / "k.deb", files | {stp: make.hard_link(outside)})))


@pytest.mark.parametrize(
    ("name", "size", "cause"),
    [
        ("boot/vmlinuz", 2 << 30, "is larger than 1024 MiB"),
        ("boot/config", 17 << 20, "is larger than 16 MiB"),
        ("usr/share/padding", 17 << 30, "holds over 16 GiB"),
        (f"lib/modules/1/{'a/' * 40}a.ko", 0, "too long or too deep"),
    ],
)
def test_a_huge_or_deep_file_is_refused_by_its_header_alone(tmp_path, name, size, cause):
    member = tarfile.TarInfo(name)
    member.size = size
    with pytest.raises(InputError, match=cause):
        deb.unpack_tar(io.BytesIO(member.tobuf()), Unpacker(tmp_path, "k.deb"))


@pytest.mark.parametrize("kind", ["package", "kernel"])
def test_a_huge_file_is_refused_before_it_is_hashed(make, tmp_path, own_cache, kind):
    (file := tmp_path / "huge").write_bytes(make.bzimage() if kind == "kernel" else deb.MAGIC)
    os.truncate(file, 20 << 30)
    with pytest.raises(InputError, match="is refused: it is larger than"):
        resolve(str(file))


def test_a_dropped_version_comes_from_the_cache_however_its_architecture_is_written(make, publish):
    publish(("linux-image-x", "1", "", {"./boot/vmlinuz": make.bzimage()}))
    target = resolve("apt:linux-image-x")
    publish(("linux-image-x", "2", "", {"./boot/vmlinuz": make.bzimage("5.4")}))
    assert resolve(f"apt:linux-image-x:{architectures.HOST.debian}=1").sha256 == target.sha256


def test_a_damaged_copy_is_fetched_again_or_else_refused(make, publish):
    publish(("linux-image-x", "1", "", {"./boot/vmlinuz": make.bzimage()}))
    target = resolve("apt:linux-image-x")
    target.kernel.write_bytes(make.bzimage("5.4"))
    assert resolve(target.pinned).release == make.release
    target.kernel.write_bytes(make.bzimage("5.4"))
    publish(("linux-image-x", "2", "", {"./boot/vmlinuz": make.bzimage()}))
    with pytest.raises(InputError, match=r"no longer offers .* is damaged"):
        resolve(target.pinned)
