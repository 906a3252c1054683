import hashlib
import io
import random
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from speechprobe.workflows.download import LIBRISPEECH

AUDIO = random.Random(0).randbytes(400_000)


@pytest.fixture
def mirror(monkeypatch):
    """Serves one part, and hangs up halfway through the first ``cuts`` answers."""
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as tar:
        for name, content in {
            "LibriSpeech/dev-clean/1/2/1-2-0.flac": AUDIO,
            "LibriSpeech/README.TXT": b"theirs",
        }.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    monkeypatch.setitem(LIBRISPEECH, "dev-clean", (12, "sha256:" + hashlib.sha256(archive.getvalue()).hexdigest()))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.ranges else 0
            server.asked.append((self.path, start))
            body = server.content[start:]
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if len(server.asked) <= server.cuts else body)

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.content, server.asked, server.cuts, server.ranges = archive.getvalue(), [], 1, True
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()


@pytest.mark.parametrize(("cuts", "ranges"), [(1, True), (5, True), (1, False)])
def test_a_download_resumes_and_leaves_other_files_alone(mirror, cli, tmp_path, cuts, ranges):
    mirror.cuts, mirror.ranges = cuts, ranges
    (tmp_path / "LibriSpeech").mkdir()
    (tmp_path / "LibriSpeech/README.TXT").write_text("mine")
    statuses = [cli("download", "dev-clean", "--out", tmp_path, "--mirror", mirror.url)[0] for _ in range(2)]
    assert statuses == [int(cuts == 5), 0]
    assert mirror.asked[-1][0] == "/12/dev-clean.tar.gz"
    assert (mirror.asked[-1][1] > 0, len(mirror.asked)) == (ranges, cuts + 1)
    assert (tmp_path / "LibriSpeech/dev-clean/1/2/1-2-0.flac").read_bytes() == AUDIO
    assert (tmp_path / "LibriSpeech/README.TXT").read_text() == "mine"


def test_a_download_with_the_wrong_checksum_is_discarded(mirror, cli, tmp_path):
    mirror.content = mirror.content[:-1] + b"x"
    status, _, errors = cli("download", "dev-clean", "--out", tmp_path, "--mirror", mirror.url)
    assert (status, "checksum" in errors) == (1, True)
    assert [path.name for path in tmp_path.iterdir() if path.stat().st_size] == []
