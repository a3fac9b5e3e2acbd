import contextlib
import gzip
import json
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import sync_playwright

from lab.cli import main

[STORED] = (Path(__file__).parents[1] / "stored/format-1").iterdir()


class Run:
    """A copy of the stored gate, to edit. Its first scenario is a regression, and its second a pass."""

    def __init__(self, path):
        self.path = path

    @contextlib.contextmanager
    def editing(self, pattern):
        path = min(self.path.glob(pattern))
        unpack, pack = (gzip.decompress, gzip.compress) if path.suffix == ".gz" else (bytes, bytes)
        document = json.loads(unpack(path.read_bytes()))
        yield document
        path.write_bytes(pack(json.dumps(document).encode()))

    def ends_in(self, outcome, **scenario):
        with self.editing("verdict.json") as verdict:
            verdict["verdict"] = outcome
            verdict["scenarios"][0] = {"id": "odd::one", "verdict": outcome} | scenario

    @property
    def page(self):
        return self.path / "report.html"

    @property
    def summary(self):
        return (self.path / "summary.md").read_text()


@pytest.fixture
def run(tmp_path):
    return Run(shutil.copytree(STORED, tmp_path / "results" / STORED.name))


@pytest.fixture
def tcplab(tmp_path, monkeypatch, capsys):
    """In this process, which saves a second of imports each time."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["tcplab", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=end.value.code, out=out, err=err)

    return call


@pytest.fixture(scope="package")
def chromium():
    if not (program := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Debian's chromium package")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def browse(chromium):
    """Opens a file offline and unfolds it. The test fails if the page complains or asks for anything."""
    context, events = chromium.new_context(offline=True, viewport={"width": 1200, "height": 800}), []
    context.set_default_timeout(120_000)

    def open_page(file, *, unfold=True):
        page = context.new_page()
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", events.append)
        page.on("request", lambda request: request.url == file.as_uri() or events.append(request.url))
        page.goto(file.as_uri())
        if unfold:
            page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        return page

    yield open_page
    context.close()
    assert events == []


@pytest.fixture
def shown(run, tcplab, browse):
    def show(**options):
        done = tcplab("report", run.path)
        assert done.code == 0, done.err
        return browse(run.page, **options)

    return show
