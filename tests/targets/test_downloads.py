"""An apt download that is cut, altered or killed leaves nothing behind that a later run would use."""

import random
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from lab.errors import LabError
from lab.targets import resolve

SPEC = "apt:linux-image-x"


class Mirror(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        file = self.server.pool / self.path.rpartition("/")[2]
        if not file.is_file():
            self.send_error(404)
            return
        data = file.read_bytes()
        self.send_response(200)
        self.send_header("Content-Length", len(data))
        self.end_headers()
        fault = self.server.fault if file.suffix == ".deb" else None
        self.wfile.write({None: data, "altered": data[::-1]}.get(fault, data[: len(data) // 2]))
        if fault == "stalled":
            self.server.stalled.set()
            self.rfile.read(1)  # until the client is gone


@pytest.fixture
def mirror(make, publish, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.pool, server.fault = tmp_path / "pool", None
        server.stalled = threading.Event()
        server.kernel = make.bzimage() + random.Random(1).randbytes(100_000)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        source = f"deb [trusted=yes] http://127.0.0.1:{server.server_port} ./\n"
        (tmp_path / "apt/etc/sources.list").write_text(source)
        settings = 'Acquire::http::Proxy "DIRECT"; Acquire::Retries "0";\n'
        (tmp_path / "apt/etc/apt.conf.d/direct").write_text(settings)
        publish(("linux-image-x", "1", "", {"./boot/vmlinuz": server.kernel}))
        yield server
        server.shutdown()


@pytest.mark.parametrize("fault", ["cut", "altered"])
def test_a_bad_download_is_the_labs_failure_and_the_next_run_works(mirror, own_cache, fault):
    mirror.fault = fault
    with pytest.raises(LabError, match="cannot download linux-image-x=1") as error:
        resolve(SPEC)
    assert error.value.exit_code == 4
    assert not [path for path in (own_cache / "packages").iterdir() if path.is_dir()]
    mirror.fault = None
    assert resolve(SPEC).kernel.read_bytes() == mirror.kernel


def test_a_run_that_is_killed_in_mid_download_does_not_harm_the_next(mirror):
    mirror.fault = "stalled"
    with subprocess.Popen([sys.executable, "-c", f"import lab.targets as t; t.resolve({SPEC!r})"]) as killed:
        was_downloading = mirror.stalled.wait(120)
        killed.kill()
    assert was_downloading
    mirror.fault = None
    assert resolve(SPEC).kernel.read_bytes() == mirror.kernel
