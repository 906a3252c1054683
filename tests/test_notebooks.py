"""The notebooks run."""

import os
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb")), ids=lambda path: path.stem
)
def test_the_notebooks_run(path, data, model, checkpoint, tmp_path, monkeypatch):
    notebook = nbformat.read(path, 4)
    (settings,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
    corpus = f"speechprobe.read_corpus({str(data / 'speechocean762/scores.csv')!r}, limit=14)"
    settings.source += (
        f"\nCORPUS, LABEL, MODEL, OTHER_MODEL = {corpus}, 'fluency', {model!r}, {checkpoint('mockingjay')!r}"
    )
    settings.source += "\nLAYERS = 'layer1,layer2'"
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    shown = {kind for cell in notebook.cells for output in cell.get("outputs", []) for kind in output.get("data", {})}
    assert {"image/png", "text/html"} <= shown
