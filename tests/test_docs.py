"""The manual names only commands, options, metrics and files that exist."""

import importlib
import inspect
import re
import shlex
from pathlib import Path

import pytest

from docs import write_api
from speechprobe.cli.parser import build_parser
from speechprobe.quality.metrics.catalogue import METRICS, PANELS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "results/README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = [
    line
    for page in PAGES
    for line in re.findall(r"(?:^|\| `)speechprobe (.* --[^`\n]*|cache.*|list.*)", page.read_text("utf-8"), re.M)
]


def test_every_documented_command_parses():
    assert len(COMMANDS) > 20
    for command in COMMANDS:
        assert build_parser().parse_args(shlex.split(command, comments=True)).command, command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text("utf-8"))
    ):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_metrics_page_follows_the_catalogue():
    real, _, source_only = (ROOT / "docs/metrics.md").read_text("utf-8").partition("## Checked only against")
    for name, metric in METRICS.items():
        assert f"`{name}`" in (real if metric.real_weights else source_only)
    for name, members in PANELS.items():
        assert f"| `{name}` | {', '.join(members)} |" in real


@pytest.mark.parametrize(
    "script", sorted([*ROOT.glob("benchmarks/[a-z]*.py"), *ROOT.glob("results/[a-z]*.py")]), ids=lambda path: path.stem
)
def test_the_scripts_import(script):
    module = importlib.import_module(f"{script.parent.name}.{script.stem}")
    assert any(map(inspect.isfunction, vars(module).values()))


def test_the_api_reference_follows_the_docstrings():
    assert write_api.PAGE.read_text("utf-8") == write_api.page(), "run python -m docs.write_api"
