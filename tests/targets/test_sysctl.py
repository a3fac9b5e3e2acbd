import pytest

from lab.errors import InputError
from lab.targets.sysctl import Setting, read_sysctl_files


@pytest.fixture
def read(tmp_path):
    def read(*contents):
        files = [tmp_path / f"{number}.conf" for number in range(len(contents))]
        for file, content in zip(files, contents, strict=True):
            file.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_sysctl_files(files)

    return read


@pytest.mark.parametrize(
    "content",
    [
        "net.ipv4.tcp_rmem=4096 8192",
        "# a comment\n; another\n\n  net.ipv4.tcp_rmem\t=\t4096\t8192  \n",
        "net/ipv4/tcp_rmem = 4096 8192\r\n",
        "# old Mac\rnet.ipv4.tcp_rmem = 4096 8192\r",
        "/proc/sys/net/ipv4/tcp_rmem = 4096 8192",
        'net.ipv4.tcp_rmem = "4096 8192"  # quoted',
        "net.ipv4.tcp_rmem = '4096 8192'",
        "net.ipv4.tcp_rmem = 4096 8192 ; was = 1",
        "net.ipv4.tcp_rmem\N{NO-BREAK SPACE}= 4096\N{NO-BREAK SPACE}8192",
        "# Größe\nnet.ipv4.tcp_rmem = 4096 8192".encode("latin-1"),
        *("net.ipv4.tcp_rmem = 4096 8192\r\n".encode(e) for e in ("utf-8-sig", "utf-16", "utf-16-be")),
    ],
)
def test_ways_to_write_one_setting(read, content):
    assert [(s.path, s.value) for s in read(content)] == [("net/ipv4/tcp_rmem", "4096 8192")]


@pytest.mark.parametrize("key", ["net.ipv4.conf.eth0/7.forwarding", "net/ipv4/conf/eth0.7/forwarding"])
def test_the_first_separator_decides_what_a_dot_means(read, key):
    [setting] = read(f"{key} = 1")
    assert setting.path == "net/ipv4/conf/eth0.7/forwarding"
    assert setting.key == "net.ipv4.conf.eth0/7.forwarding"


def test_the_last_line_wins_and_keeps_its_place(read, tmp_path):
    assert read("net.a = 1\nnet.b = 2\n", "\n-net/a = 3\n") == (
        Setting("net/b", "2", origin=f"{tmp_path}/0.conf:2"),
        Setting("net/a", "3", optional=True, origin=f"{tmp_path}/1.conf:2"),
    )


def test_a_glob_skips_keys_that_are_named_before_or_after_it(read):
    default, glob, other = read(
        "net.ipv4.conf.default.rp_filter = 1\nnet.ipv4.conf.*.rp_filter = 2\n",
        "-net.ipv4.conf.all.rp_filter\nnet.ipv4.conf.all.forwarding = 1\n",
    )
    assert glob.excluded == ("net/ipv4/conf/default/rp_filter", "net/ipv4/conf/all/rp_filter")
    assert default.excluded == other.excluded == ()


def test_values_may_be_empty_or_hold_a_hash(read):
    settings = read("net.ipv4.ip_local_reserved_ports =\nkernel.core_pattern = |/bin/x a=#%p\n")
    assert [setting.value for setting in settings] == ["", "|/bin/x a=#%p"]


@pytest.mark.parametrize(
    "line",
    [
        "net.ipv4.tcp_sack 0",
        "net.ipv4.tcp_sack: 0",
        "sysctl -w net.ipv4.tcp_sack=0",
        "tcp_sack = 0",
        "= 0",
        "-net.ipv4.tcp_sack 0",
        "net.ipv4.tcp_sack == 0",
        "net.ipv4.tcp_dsack=0 net.ipv4.tcp_sack=0",
        'net.ipv4.tcp_sack = "0',
        "net/../../etc/passwd = 0",
        "net.//.x = 0",
        "net..tcp_sack = 0",
    ],
)
def test_a_bad_line_is_named(read, line):
    with pytest.raises(InputError, match=r"0\.conf:2: ") as error:
        read(f"# fine\n{line}\n")
    assert line in str(error.value)


def test_other_files_are_refused(read, tmp_path):
    with pytest.raises(InputError, match="binary data"):
        read(b"\x7fELF\2\1\1\0\0\0")
    with pytest.raises(InputError, match=r"absent\.conf: No such file"):
        read_sysctl_files([tmp_path / "absent.conf"])
