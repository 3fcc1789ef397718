"""A hub on this machine, which serves folders to the real client."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote

import pytest
from huggingface_hub import constants


class Hub(HTTPServer):
    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.commit = root, "a" * 40
        """A repository is the folder of its name."""
        self.sent, self.gated, self.broken = [], False, False


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, parts = self.server, unquote(self.path.partition("?")[0]).split("/")[1:]
        listing = parts[0] == "api"
        owner, repo, *rest = parts[2:] if listing else parts
        folder = hub.root / owner / repo
        if hub.broken:
            self._answer(500)
        elif not folder.is_dir():
            self._answer(404, **{"X-Error-Code": "RepoNotFound"})
        elif rest[1:2] not in ([], ["main"], [hub.commit]):
            self._answer(404, **{"X-Error-Code": "RevisionNotFound"})
        elif listing:
            files = (x.relative_to(folder) for x in folder.rglob("*") if x.is_file())
            info = {
                "id": repo,
                "sha": hub.commit,
                "siblings": [{"rfilename": str(x)} for x in files],
            }
            self._answer(200, json.dumps(info).encode())
        elif hub.gated:
            self._answer(403, **{"X-Error-Code": "GatedRepo"})
        else:
            content = folder.joinpath(*rest[2:]).read_bytes()
            if self.command == "GET":
                hub.sent.append("/".join(rest[2:]))
            tag = hashlib.sha256(content).hexdigest()
            self._answer(200, content, **{"ETag": f'"{tag}"', "X-Repo-Commit": hub.commit})

    do_HEAD = do_GET

    def _answer(self, status, content=b"", **headers):
        self.send_response(status)
        for key, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder):
    """The client's cache is in the folder too, and it has no token."""
    with Hub(folder / "hub") as hub, pytest.MonkeyPatch.context() as patch:
        address = f"http://127.0.0.1:{hub.server_port}"
        changes = {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(folder / "downloads"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in changes.items():
            patch.setattr(constants, name, value)
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        try:
            yield hub
        finally:
            hub.shutdown()


def go_offline():
    """Until the hub stops."""
    constants.HF_HUB_OFFLINE = True
