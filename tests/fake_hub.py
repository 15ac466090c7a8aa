"""As much of the Hugging Face Hub as the real client needs to push and to load, on loopback."""

import base64
import hashlib
import json
import os
import socket
import threading
from unittest import mock

from flask import Flask, request
from helpers import PINET, process
from werkzeug.serving import make_server

TOKEN = "hf_for_tests"


class FakeHub:
    """Attributes:
    repos: for each id, whether it is private and its files.
    blobs: what came by large-file upload.
    downloads: each (repo, file) that was asked for.
    drop: whether to hang up on commits.
    card_errors: what the check of a card's metadata reports.

    A repo may also have "gated", "history" (the files of each commit, by its id) and "branches" (other heads).
    """

    def __init__(self, home):
        self.home, self.repos, self.blobs, self.downloads, self.drop = home, {}, {}, [], False
        self.card_errors = []
        self.server = make_server("127.0.0.1", 0, self._app(), threaded=True)
        self.url = f"http://127.0.0.1:{self.server.port}"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def environment(self, token=TOKEN):
        """For subprocesses, since the client reads its endpoint on import. Their cache starts empty."""
        others = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        own = {"HF_ENDPOINT": self.url, "HF_HOME": str(self.home), "HF_HUB_DISABLE_XET": "1", "HF_TOKEN": token}
        return mock.patch.dict(os.environ, others | own | {"NO_PROXY": "127.0.0.1"}, clear=True)

    def pinet(self, *args, token=TOKEN, check=True):
        with self.environment(token):
            return process(*PINET, *args, check=check)

    def _app(self):
        app = Flask(__name__)

        def commit_of(repo):
            return hashlib.sha1(repr(self.repos[repo]["files"]).encode()).hexdigest()

        @app.post("/api/repos/create")
        def create():
            if request.headers.get("Authorization") != f"Bearer {TOKEN}":
                return {"error": "This token may only read"}, 403
            repo = "{organization}/{name}".format(**request.json)
            known = repo in self.repos
            private = request.json.get("private") or request.json.get("visibility") == "private"
            self.repos.setdefault(repo, {"private": private, "files": {}})
            return {"url": f"{self.url}/{repo}"}, 409 if known else 200

        @app.get("/api/models/<org>/<name>")
        @app.get("/api/models/<org>/<name>/revision/<revision>")
        def info(org, name, revision=None):
            repo = self.repos[f"{org}/{name}"]
            siblings = [{"rfilename": file} for file in repo["files"]]
            return {"id": name, "sha": commit_of(f"{org}/{name}"), "private": repo["private"], "siblings": siblings}

        @app.put("/api/models/<org>/<name>/settings")
        def settings(org, name):
            self.repos[f"{org}/{name}"]["private"] = (
                request.json.get("private") or request.json.get("visibility") == "private"
            )
            return {}

        @app.post("/api/validate-yaml")
        def validate():
            return {"errors": [{"message": error} for error in self.card_errors]}, 400 if self.card_errors else 200

        def files_at(repo, revision):
            repo = self.repos[repo]
            return (repo.get("history", {}) | repo.get("branches", {})).get(revision, repo["files"])

        @app.get("/api/models/<org>/<name>/refs")
        def refs(org, name):
            heads = [commit_of(f"{org}/{name}"), *self.repos[f"{org}/{name}"].get("branches", {})]
            branches = [{"name": head, "ref": f"refs/heads/{head}", "targetCommit": head} for head in heads]
            return {"branches": branches, "converts": [], "tags": [], "pullRequests": []}

        @app.get("/api/models/<org>/<name>/commits/<revision>")
        def commits(org, name, revision):
            repo = self.repos[f"{org}/{name}"]
            ids = [revision, *([] if revision in repo.get("branches", {}) else repo.get("history", {}))]
            about = {"authors": [], "date": "2026-01-01T00:00:00.000Z", "title": "", "message": ""}
            return [{"id": one} | about for one in ids]

        @app.get("/api/models/<org>/<name>/tree/<revision>")
        def tree(org, name, revision):
            files = files_at(f"{org}/{name}", revision)
            return [{"type": "file", "path": path, "size": len(files[path]), "oid": "0"} for path in files]

        @app.post("/api/models/<org>/<name>/preupload/main")
        def preupload(org, name):
            modes = {file["path"]: "lfs" if file["size"] > 100_000 else "regular" for file in request.json["files"]}
            return {
                "files": [{"path": path, "uploadMode": mode, "shouldIgnore": False} for path, mode in modes.items()]
            }

        @app.post("/<org>/<name>.git/info/lfs/objects/batch")
        def batch(org, name):
            wanted = request.get_json(force=True)["objects"]
            return {
                "objects": [one | {"actions": {"upload": {"href": f"{self.url}/blob/{one['oid']}"}}} for one in wanted]
            }

        @app.put("/blob/<oid>")
        def blob(oid):
            self.blobs[oid] = request.get_data()
            return {}

        @app.post("/api/models/<org>/<name>/commit/main")
        def commit(org, name):
            lines, files = request.get_data().splitlines(), self.repos[f"{org}/{name}"]["files"]
            if self.drop:
                request.environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
                return {}
            for line in map(json.loads, lines):
                kind, value = line["key"], line["value"]
                if kind == "deletedFile":
                    del files[value["path"]]
                elif kind != "header":
                    files[value["path"]] = (
                        base64.b64decode(value["content"]) if kind == "file" else self.blobs[value["oid"]]
                    )
            oid = commit_of(f"{org}/{name}")
            self.repos[f"{org}/{name}"].setdefault("history", {})[oid] = dict(files)
            return {"commitUrl": f"{self.url}/{org}/{name}/commit/{oid}", "commitOid": oid}

        @app.get("/<org>/<name>/resolve/<revision>/<path:file>")
        def resolve(org, name, revision, file):
            repo = f"{org}/{name}"
            self.downloads.append((repo, file))
            if repo not in self.repos:
                return {}, 404, {"X-Error-Code": "RepoNotFound"}
            if self.repos[repo].get("gated"):
                return {}, 403, {"X-Error-Code": "GatedRepo"}
            if (content := files_at(repo, revision).get(file)) is None:
                return {}, 404, {"X-Error-Code": "EntryNotFound"}
            commit = commit_of(repo) if revision == "main" else revision
            return content, {"ETag": f'"{hashlib.sha256(content).hexdigest()}"', "X-Repo-Commit": commit}

        return app
