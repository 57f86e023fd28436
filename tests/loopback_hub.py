"""A stand-in for the Hugging Face Hub on loopback, which the real client talks to."""

import hashlib
import json
import threading
from fnmatch import fnmatch
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest

COMMIT = "c0" * 20


class Hub(ThreadingHTTPServer):
    """It serves the files in `folder` as the one model, `lab/model`."""

    is_gated = False

    def files(self):
        found = (file for file in self.folder.rglob("*") if file.is_file())
        return {file.relative_to(self.folder).as_posix(): file.read_bytes() for file in found}

    def leave_in_cache(self, *patterns):
        """Cache only some files, with no list of the others, as transformers itself does."""
        for name in self.files():
            if any(fnmatch(name, pattern) for pattern in patterns):
                huggingface_hub.hf_hub_download("lab/model", name, **self.options)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        path, files = self.path.partition("?")[0], self.server.files()
        if "lab/model/" not in path:
            return self.reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        if "/revision/" in path:
            return self.reply(200, json.dumps({"id": "lab/model", "sha": COMMIT}).encode())
        if "/tree/" in path:
            tree = [
                {"type": "file", "path": name, "size": len(data), "oid": digest(data)}
                for name, data in files.items()
            ]
            return self.reply(200, json.dumps(tree).encode())
        if self.server.is_gated:  # a gated model lists its files, but doesn't serve them
            return self.reply(401, b"", {"X-Error-Code": "GatedRepo"})
        data = files[path.split("/", 5)[5]]  # /lab/model/resolve/<revision>/<name>
        return self.reply(200, data, {"X-Repo-Commit": COMMIT, "ETag": digest(data)})

    def reply(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


def digest(data):
    return hashlib.sha1(data).hexdigest()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Hub(("127.0.0.1", 0), Handler) as server:
        server.folder = tmp_path / "model"
        endpoint = f"http://127.0.0.1:{server.server_port}"
        server.options = {"endpoint": endpoint, "cache_dir": tmp_path / "hub", "token": False}
        download = partial(huggingface_hub.snapshot_download, **server.options)
        monkeypatch.setattr("huggingface_hub.snapshot_download", download)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        server.go_offline = partial(setattr, huggingface_hub.constants, "HF_HUB_OFFLINE", True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
