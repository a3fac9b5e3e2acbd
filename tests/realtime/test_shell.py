import os
import select
import subprocess
import termios

import pytest


def piped(here, commands, *arguments):
    argv = here.argv("tcplab", "shell", *arguments)
    return subprocess.run(argv, cwd=here.path, input=commands, capture_output=True, text=True, timeout=600)


def test_mininets_prompt_takes_piped_commands(root, here):
    done = piped(here, "pingall\nswitch tc qdisc\n", "--backend=mininet")
    assert done.returncode == 0, done.stderr
    assert "0% dropped (2/2 received)" in done.stdout
    assert "rate 10Gbit" in done.stdout


@pytest.mark.parametrize(
    ("backend", "prompt", "release"),
    [
        ("mininet", b"mininet> ", os.uname().release),
        pytest.param("vm", b"guest# ", "-cloud-amd64", marks=pytest.mark.guest),
    ],
)
def test_a_user_at_a_terminal(root, here, users_scenario, backend, prompt, release):
    master, slave = os.openpty()
    modes = termios.tcgetattr(slave)
    target = ["--target=apt:linux-image-cloud-amd64"] * (backend == "vm")
    argv = here.argv("tcplab", "shell", users_scenario, "--backend", backend, *target)

    def answer(keys, *expected):
        """Keys that come before the next prompt would go to the command that is still running."""
        os.write(master, keys)
        seen = b""
        for words in expected:
            while words not in seen:
                assert select.select([master], [], [], 120)[0], seen
                seen += os.read(master, 4096)
            seen = seen.partition(words)[2]

    with subprocess.Popen(argv, cwd=here.path, stdin=slave, stdout=slave, stderr=slave) as shell:
        try:
            answer(b"", prompt)
            answer(b"h1 uname -r\r", release.encode(), prompt)
            answer(b"s1 tc qdisc\r", b"rate 20Mbit", prompt)
            answer(b"h1 ping -c 100 h2\r", b"bytes from 198.18.")
            answer(b"\x03", b"packets transmitted", prompt)  # Ctrl-C ends ping, and not the shell
            os.write(master, b"exit\r")
            assert shell.wait(120) == 0
        finally:
            shell.kill()
    assert termios.tcgetattr(slave) == modes
    os.close(master)
    os.close(slave)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-k", "line_rate"], "2 scenarios match"),
        (["-k", "nothing_here"], "matches no"),
        (["--backend=ssh"], "no shell"),
    ],
)
def test_bad_usage(here, arguments, message):
    done = piped(here, "", *arguments)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
