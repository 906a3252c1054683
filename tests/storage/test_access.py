"""A cache that cannot be opened, and a server that stalls, lose nothing."""

import resource
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import speechprobe
from speechprobe.storage import downloads
from speechprobe.storage.cache import Store
from speechprobe.storage.shards import Entry


def test_a_sound_shard_survives_when_no_file_can_be_opened(tmp_path):
    store = Store.open(tmp_path, "kind", {})
    store.add({"key": Entry(1)})
    shards, limits = store.shards(), resource.getrlimit(resource.RLIMIT_NOFILE)
    fresh = Store.at(tmp_path, "kind", {})
    fresh.shards = lambda: shards
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        with pytest.raises(OSError, match="Too many open files"):
            fresh.refresh()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert Store.open(tmp_path, "kind", {}).record("key") == 1


def test_a_download_that_stalls_is_tried_again(tmp_path, monkeypatch):
    requests = []

    class Stalling(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(200)
            self.send_header("Content-Length", "4")
            self.end_headers()
            if len(requests) < 3:
                time.sleep(1)
            else:
                self.wfile.write(b"data")

    monkeypatch.setattr(downloads, "STALL_SECONDS", 0.3)
    with ThreadingHTTPServer(("127.0.0.1", 0), Stalling) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        found = downloads.download(f"http://127.0.0.1:{server.server_port}/a", tmp_path / "a", None)
        server.shutdown()
    assert (found.read_bytes(), len(requests)) == (b"data", 3)


def test_a_model_is_removed_by_its_short_name(tmp_path):
    for name in ("facebook/wav2vec2-base-960h", "facebook/wav2vec2-base"):
        Store.open(tmp_path, "vectors", {"of": name}, f"Extracting {name}").add({"key": Entry(1)})
    speechprobe.cache_remove("wav2vec2", tmp_path)
    assert speechprobe.cache_list(tmp_path)["step"].tolist() == ["Extracting facebook/wav2vec2-base"]
