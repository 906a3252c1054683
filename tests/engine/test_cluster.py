"""A two-node Ray cluster on loopback, and shards, give the local result."""

import os
import signal
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pandas as pd
import pytest

import speechprobe
from speechprobe.extract.extraction import Extraction
from tests.builders import write_text

pytestmark = pytest.mark.slow

STUDY = {"targets": ["mean_pitch", "height"], "layers": ["conv7", "layer2"]}


@pytest.fixture(scope="module")
def local(manifest, model):
    return speechprobe.run(manifest, model, **STUDY).table


@pytest.fixture
def listener():
    """A loopback server that answers any request, and keeps its method and address in ``heard``."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            server.heard.append((self.command, self.path))
            self.send_response(204)
            self.end_headers()

        do_GET = do_POST = do_PUT = do_CONNECT = answer

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.heard, server.url = [], f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()


@pytest.fixture
def cluster(listener, monkeypatch, tmp_path):
    """Two nodes that stay on loopback. docs/scale.md says what a Ray head would otherwise contact."""
    # With this file in its home folder, the head does not ask the clouds' metadata addresses where it runs.
    home = write_text(tmp_path / "home/ray_bootstrap_config.yaml", "{}").parent
    environment = {
        "HOME": str(home),
        "USERPROFILE": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": f"{listener.url}/usage",  # the head reports even that statistics are off
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this binds Ray to loopback
        # Any web request that a later Ray adds ends at the listener too, and fails the test.
        "http_proxy": listener.url,
        "https_proxy": listener.url,
        "no_proxy": "127.0.0.1,localhost",
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert "ray" not in sys.modules, "Ray reads its settings when it is imported"
    import ray
    from ray.cluster_utils import Cluster

    # A node that looks for TPUs and finds one asks Google's metadata address about it.
    node = {"num_cpus": 1, "resources": {"TPU": 0}, "node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20}
    nodes = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    nodes.add_node(**node)
    yield nodes.address
    ray.shutdown()
    nodes.shutdown()
    assert set(listener.heard) <= {("POST", "/usage")}


def test_a_cluster_gives_the_local_result_although_a_worker_is_killed(
    cluster, local, manifest, model, tmp_path, monkeypatch
):
    log = tmp_path / "log"

    def extract_or_die(self, item):
        import ray

        with log.open("a") as file:
            print(ray.get_runtime_context().get_node_id(), os.getpid(), file=file)
        if len(log.read_text().splitlines()) >= 20 and not Path(f"{log}.killed").exists():
            Path(f"{log}.killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return Extraction.alone(self, item)

    # A class that is made here travels to the workers whole.
    monkeypatch.setattr("speechprobe.extract.step.Extraction", type("Mortal", (Extraction,), {"alone": extract_or_die}))
    found = speechprobe.run(manifest, model, **STUDY, cache=tmp_path / "cache", ray=cluster)
    pd.testing.assert_frame_equal(found.table, local, atol=1e-5)
    nodes, workers = map(set, zip(*map(str.split, log.read_text().splitlines()), strict=True))
    assert Path(f"{log}.killed").exists()
    assert len(nodes) == 2
    assert str(os.getpid()) not in workers
    assert len(workers) <= 4  # workers, and so their models, outlive their tasks


def test_two_shards_give_the_local_result(local, manifest, model, tmp_path, cli, monkeypatch):
    for shard in (1, 2):
        arguments = "--model", model, "--targets", "mean_pitch,height", "--out", tmp_path / "out", "--cache", tmp_path
        assert cli("run", manifest, *arguments, "--shard", f"{shard}/2")[0] == 0
        assert (
            speechprobe.cache_list(tmp_path).set_index("step").at["Extracting small-wav2vec2", "entries"] == 24 * shard
        )
    assert not (tmp_path / "out").exists()
    monkeypatch.setattr(Extraction, "alone", lambda *_: pytest.fail("a model ran"))
    pd.testing.assert_frame_equal(speechprobe.run(manifest, model, **STUDY, cache=tmp_path).table, local, atol=1e-5)
