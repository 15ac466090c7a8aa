"""Hub data sets, through the real client and a stand-in for the Hub on loopback."""

import hashlib
import io
import json
import socket
import threading

import datasets
import pytest
from flask import Flask, request
from helpers import blobs, python
from werkzeug.serving import make_server

from pinet_timm import load_data

LOAD = """
import collections, json, sys, time
import datasets
from pinet_timm import PinetError, load_data
datasets.config.USE_PARQUET_EXPORT = False  # That is another service than the Hub.
found = {}
for name in sys.argv[1:]:
    start = time.monotonic()
    try:
        data = load_data(name)
        found[name] = [data.hub_id, collections.Counter(f"{photo.split} {photo.label}" for photo in data.photos)]
    except PinetError as error:
        found[name] = str(error)
    found["slowest"] = max(found.get("slowest", 0), time.monotonic() - start)
print(json.dumps(found))
"""


def table(labels, names=("cat", "dog"), rows=2):
    columns, features = {"image": [blobs(n) for n in range(len(labels or range(rows)))]}, {"image": datasets.Image()}
    if labels:
        columns["label"], features["label"] = (
            labels,
            datasets.ClassLabel(names=list(names)) if names else datasets.Value("int64"),
        )
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


def parquet(*args, **options):
    table(*args, **options).to_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.fixture(scope="module")
def endpoint():
    configs = "".join(f"- config_name: {name}\n  data_files: {name}/*.parquet\n" for name in ("pets", "farm"))
    repos = {
        ("pets", "main"): {"train.parquet": parquet([0, 1, 1]), "test.parquet": parquet([-1, -1])},
        ("pets", "v1"): {"train.parquet": parquet([0, 1])},
        ("blind", "main"): {"train.parquet": parquet([0, 1]), "test.parquet": parquet(None)},
        ("many", "main"): {
            "README.md": f"---\nconfigs:\n{configs}---\n".encode(),
            "pets/train.parquet": parquet([0, 1]),
            "farm/train.parquet": parquet([0, 1], ("cow", "hen")),
        },
    }
    commits = {key: hashlib.sha1(repr(key).encode()).hexdigest() for key in repos}
    app = Flask(__name__)

    def find(name, revision):
        key = next(key for key in repos if key[0] == name and revision in (key[1], commits[key]))
        return repos[key], commits[key]

    def entries(files):
        return [{"type": "file", "path": path, "size": len(files[path]), "oid": "0"} for path in files]

    @app.before_request
    def refuse():
        if (name := (request.view_args or {}).get("name")) == "gated":
            return {}, 403, {"X-Error-Code": "GatedRepo"}
        if name == "missing":
            return {}, 404, {"X-Error-Code": "RepoNotFound"}
        if "v9" in request.path:
            return {}, 404, {"X-Error-Code": "RevisionNotFound"}

    @app.get("/api/datasets/org/<name>")
    @app.get("/api/datasets/org/<name>/auth-check")
    @app.get("/api/datasets/org/<name>/revision/<revision>")
    def info(name, revision="main"):
        return {"id": f"org/{name}", "sha": find(name, revision)[1]}

    @app.get("/api/datasets/org/<name>/tree/<revision>")
    @app.get("/api/datasets/org/<name>/tree/<revision>/<path:folder>")
    def tree(name, revision, folder=""):
        files = find(name, revision)[0]
        folders = {path.split("/")[0] for path in files if "/" in path and not folder}
        listed = [entry for entry in entries(files) if entry["path"].startswith(folder)]
        return listed + [{"type": "directory", "path": path, "oid": "0"} for path in folders]

    @app.post("/api/datasets/org/<name>/paths-info/<revision>")
    def paths(name, revision):
        return [entry for entry in entries(find(name, revision)[0]) if entry["path"] in request.form.getlist("paths")]

    @app.get("/datasets/org/<name>/resolve/<revision>/<path:file>")
    def resolve(name, revision, file):
        files, commit = find(name, revision)
        if file not in files:
            return {}, 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
        headers = {"ETag": f'"{hashlib.sha256(files[file]).hexdigest()}"', "X-Repo-Commit": commit}
        return app.response_class(files[file], headers=headers).make_conditional(request, True, len(files[file]))

    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.port}"
    server.shutdown()


def load(endpoint, home, *names):
    settings = {"HF_ENDPOINT": endpoint, "HF_HOME": str(home), "HF_HUB_OFFLINE": "0", "HF_TOKEN": "hf_for_tests"}
    quiet = {"HF_HUB_DISABLE_XET": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
    return json.loads(python(LOAD, *names, NO_PROXY="127.0.0.1", **settings, **quiet))


def test_hub_data_sets_load_or_say_why_not(endpoint, tmp_path):
    expected = {
        "org/pets@v1": ["org/pets", {"None cat": 1, "None dog": 1}],
        "org/pets": ["org/pets", {"train cat": 1, "train dog": 2}],
        "org/blind": ["org/blind", {"train cat": 1, "train dog": 1}],
        "org/many": ["org/many", {"None cat": 1, "None dog": 1}],
        "org/many:farm@main": ["org/many", {"None cow": 1, "None hen": 1}],
    }
    refusals = {"org/gated": "is a gated", "org/missing": "neither", "org/pets@v9": "v9", "org/many:zoo": "farm"}
    found = load(endpoint, tmp_path, *expected, *refusals)
    assert {name: found[name] for name in expected} == expected
    assert all(words in found[name] for name, words in refusals.items()), found

    with socket.create_server(("127.0.0.1", 0)) as silent:  # It takes connections, and never answers.
        found = load(f"http://127.0.0.1:{silent.getsockname()[1]}", tmp_path, "org/blind", "org/new")
    assert found["org/blind"] == expected["org/blind"]
    assert "cannot be reached" in found["org/new"]
    assert found["slowest"] < 5


@pytest.mark.parametrize(
    ("train", "test", "labels"),
    [
        ([0, 1, -1], [-1, 1], ["0", "1", "1"]),
        ([0, 1], None, ["0", "1"]),
        ([-1, 1], [1, -1], ["-1", "1", "1", "-1"]),
        ([-1, 1], [-1, -1], ["-1", "1"]),
    ],
)
def test_hidden_labels_in_a_plain_column(train, test, labels):
    data = load_data({"train": table(train, None), "test": table(test, None)})
    assert [photo.label for photo in data.photos] == labels
    assert data.hub_id is None
