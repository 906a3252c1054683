import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from speechprobe.cli.main import main
from speechprobe.resident import release
from tests import builders, pretend_gpu

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    """Tests share one cache, and never touch the user's. Those about the cache make their own."""
    os.environ["SPEECHPROBE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("SPEECHPROBE_TEST_DATA"):
        pytest.skip("SPEECHPROBE_TEST_DATA does not name a folder of real speech")
    return Path(os.environ["SPEECHPROBE_TEST_DATA"])


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """A function from a name in `builders.CHECKPOINTS` to a small model with random weights."""

    @functools.cache
    def build(name):
        torch.manual_seed(0)
        return str(builders.CHECKPOINTS[name](tmp_path_factory.mktemp("models") / f"small-{name}"))

    return build


@pytest.fixture(scope="session")
def model(checkpoint):
    return checkpoint("wav2vec2")


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    return builders.voiced_corpus(tmp_path_factory.mktemp("voices"))


@pytest.fixture(scope="session")
def spoken(tmp_path_factory):
    return builders.phone_corpus(tmp_path_factory.mktemp("phones"))


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes most of a small study's time."""
    monkeypatch.setattr("speechprobe.report.publishing.write_figures", lambda *_: None)


@pytest.fixture
def gpu(monkeypatch):
    """The GPU's code paths, with its rules about devices, on the CPU."""
    with pretend_gpu.install(monkeypatch):
        yield
    release()


@pytest.fixture
def cli(capsys):
    """Run a command in this process, and give its status, output and errors."""

    def call(*arguments):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return call


def start_cli(*arguments, **options):
    command = [sys.executable, "-m", "speechprobe", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


@pytest.fixture
def browse():
    """Open a file in Chromium. The test fails on any script error, or any request beyond the file itself."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not installed")
    from playwright.sync_api import sync_playwright

    faults = []
    with sync_playwright() as playwright:
        no_lookups = "--host-resolver-rules=MAP * ~NOTFOUND"  # Chromium itself would look for Google's hosts
        browser = playwright.chromium.launch(executable_path=chromium, args=[no_lookups])
        page = browser.new_context(offline=True).new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith("http") and faults.append(request.url))
        yield lambda path: page.goto(path.as_uri()) and page
    assert not faults


@pytest.fixture
def pdflatex(tmp_path):
    """Compile a copy of a folder of tables, and give the number of pages."""
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")

    def compile_all(tables):
        copy = shutil.copytree(tables, tmp_path / "compiled")
        run = subprocess.run(["pdflatex", "-halt-on-error", "all.tex"], cwd=copy, capture_output=True, input=b"")
        log = run.stdout.decode(errors="replace")
        assert run.returncode == 0, log[-2000:]
        return int(re.search(r"\((\d+) pages?", log.replace("\n", ""))[1])

    return compile_all


def pytest_collection_modifyitems(items):
    """`make quick` leaves out what is marked slow, and whatever needs real speech or another program."""
    for item in items:
        if {"data", "browse", "pdflatex"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
