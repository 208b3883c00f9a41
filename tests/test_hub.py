"""Downloads, against a local HTTP server that implements the hub's file endpoints."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants, file_download, hf_api

from unbraid.errors import UnbraidError
from unbraid.hub import HubFile, fetch_snapshot

COMMIT = "a" * 40
CONTENT = b"weights" * 1000
MODEL_FILE = HubFile("someone/model", "model.bin", COMMIT, size_mb=1)
FETCHERS = {
    "file": lambda: MODEL_FILE.fetch_path(remedy="give a directory"),
    "snapshot": lambda: (
        fetch_snapshot("someone/model", ["*.bin"], remedy="give a directory") / "model.bin"
    ),
}


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.request_count += 1
        body = CONTENT
        if "/tree/" in self.path:
            entry = {"type": "file", "path": "model.bin", "size": len(CONTENT), "oid": "b" * 40}
            body = json.dumps([entry]).encode()
        elif self.path.startswith("/api/"):
            body = json.dumps({"id": "someone/model", "sha": COMMIT}).encode()
        self.send_response(200)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", '"' + "b" * 40 + '"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        body = self.do_HEAD()
        self.wfile.write(body[:100] if self.server.truncates and body is CONTENT else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub_server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.request_count, server.truncates = 0, False
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(hf_api.api, "endpoint", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(file_download.time, "sleep", lambda duration_s: None)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("kind", FETCHERS)
def test_fetch_downloads_once_and_announces_it(kind, hub_server, capsys):
    assert MODEL_FILE.find_cached_path() is None
    assert FETCHERS[kind]().read_bytes() == CONTENT
    assert capsys.readouterr().err.count("Downloading someone/model") == 1

    hub_server.request_count = 0
    assert FETCHERS[kind]() == MODEL_FILE.find_cached_path()
    assert hub_server.request_count == 0 and capsys.readouterr().err == ""


@pytest.mark.parametrize("kind", FETCHERS)
def test_dropped_download_raises_one_sentence_and_can_be_retried(kind, hub_server, caplog):
    hub_server.truncates = True
    with pytest.raises(UnbraidError, match=r"^someone/model.* could not be .*give a directory\.$"):
        FETCHERS[kind]()
    assert not caplog.records and MODEL_FILE.find_cached_path() is None

    hub_server.truncates = False
    assert FETCHERS[kind]().read_bytes() == CONTENT


def test_fetch_snapshot_completes_copy_that_lacks_required_file(hub_server):
    path = MODEL_FILE.fetch_path(remedy="give a directory")
    (path.parents[2] / "refs").mkdir(exist_ok=True)
    (path.parents[2] / "refs/main").write_text(COMMIT)
    path.rename(path.with_name("config.json"))
    fetch_snapshot("someone/model", ["*.bin"], required=["model*"], remedy="give a directory")
    assert path.read_bytes() == CONTENT
