"""A stand-in for the Hugging Face hub on the loopback address."""

import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from huggingface_hub import constants, hf_api
from transformers.utils import hub


@contextmanager
def serving_hub(monkeypatch, cache, revisions, error=None):
    """``revisions`` maps a branch to a folder. The list that is yielded gets each file fetched."""
    commits = {hashlib.sha1(name.encode()).hexdigest(): name for name in revisions}
    fetched = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            revision, _, name = self.path.partition("/resolve/")[2].partition("/")
            revision = commits.get(revision, revision)
            code = error or ("RevisionNotFound" if revision not in revisions else None)
            if not name or not (code or (revisions[revision] / name).is_file()):
                code = error or "EntryNotFound"
            data = b"" if code else (revisions[revision] / name).read_bytes()
            self.send_response({None: 200, "GatedRepo": 401}.get(code, 404))
            if code:
                self.send_header("X-Error-Code", code)
            self.send_header("X-Repo-Commit", hashlib.sha1(revision.encode()).hexdigest())
            self.send_header("ETag", hashlib.sha256(data).hexdigest())
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            if self.command == "GET":
                fetched.append(name)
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
