"""A stand-in for the Hugging Face hub on the loopback address."""

import hashlib
import json
import re
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from huggingface_hub import constants, hf_api
from transformers.utils import hub


def _listing(folder):
    return [
        {"type": "file", "path": str(x.relative_to(folder)), "size": x.stat().st_size, "oid": "0"}
        for x in folder.rglob("*.*")
    ]


@contextmanager
def serving_hub(monkeypatch, cache, revisions, error=None):
    """``revisions`` maps a branch to a folder. It yields the bytes fetched of each file."""
    commits = {hashlib.sha1(name.encode()).hexdigest(): name for name in revisions}
    fetched = Counter()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            route = re.search("/(resolve|revision|tree)/([^/?]+)/?([^?]*)", self.path)
            kind, revision, name = route.groups() if route else ("revision", "main", "")
            revision = commits.get(revision, revision)
            commit = hashlib.sha1(revision.encode()).hexdigest()
            code = error or ("RevisionNotFound" if revision not in revisions else None)
            if not code and name and not (revisions[revision] / name).is_file():
                code = "EntryNotFound"
            if code:
                data = b""
            elif kind == "resolve":
                data = (revisions[revision] / name).read_bytes()
            elif kind == "tree":
                data = json.dumps(_listing(revisions[revision])).encode()
            else:
                data = json.dumps({"id": "some/model", "sha": commit}).encode()
            status = {None: 200, "GatedRepo": 401}.get(code, 404)
            if ends := re.findall(r"\d+", self.headers.get("Range", "")):
                status, data = 206, data[int(ends[0]) : int(ends[1]) + 1]
            self.send_response(status)
            if code:
                self.send_header("X-Error-Code", code)
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", hashlib.sha256(data).hexdigest())
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            if self.command == "GET" and kind == "resolve":
                fetched[name] += len(data)
            if self.command == "GET":
                self.wfile.write(data)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        # These clients keep the address with which they were made.
        for client in (hf_api.api, hub.hf_api()):
            monkeypatch.setattr(client, "endpoint", url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        try:
            yield fetched
        finally:
            server.shutdown()
