"""Publishing, by the real `huggingface_hub` client against a Hub on loopback."""

import json
import re
import shutil
import socket
import subprocess
import sys

import pytest
import torch
from fake_hub import TOKEN
from helpers import ROOT, pinet, python, train_tiny
from huggingface_hub import ModelCard

import pinet_timm

SHARED = {"README.md", "config.json", "model.safetensors"}

ROUND_TRIP = """
import json, sys, pinet_timm, timm, torch
found = []
for name in sys.argv[1:]:
    model = timm.create_model(name, pretrained=True).eval()
    x = torch.randn(2, 3, *model.img_size, generator=torch.Generator().manual_seed(0))
    found.append([model(x).tolist(), model.pretrained_cfg["label_names"]])
print(json.dumps(found))
"""
PUSH = """
import sys, pinet_timm
for number, folder in enumerate(sys.argv[1:]):
    model = pinet_timm.load_model(folder)  # channels last
    pinet_timm.push(model, f"org/m{number}")
"""
MISHAPS = """
import os, sys, pinet_timm
for line in sys.stdin:
    os.environ["HF_TOKEN"], *flags = line.rstrip("\\n").split(",")
    try:
        print(pinet_timm.push(sys.argv[1], "org/m", **dict.fromkeys(flags, True)), flush=True)
    except pinet_timm.PinetError as error:
        print(" ".join(str(error).split()), flush=True)
"""


def test_pushed_models_load_in_a_new_process_with_identical_logits(run, runs, creatures, hub, tmp_path):
    pinet_timm.prune(run, creatures, tmp_path / "pruned", keep=0.55)
    folders = [run, runs("cnn", "protopnet"), runs("vit", "pinet"), tmp_path / "pruned"]
    with hub.environment():
        python(PUSH, *folders)
        sources = [f"hf-hub:org/m{number}" for number in range(4)] + [f"local-dir:{folder}" for folder in folders]
        found = json.loads(python(ROUND_TRIP, *sources))
    assert found[:4] == found[4:]
    assert found[0][1] == pinet_timm.load_data(creatures).classes
    assert {repo for repo, _ in hub.downloads} == set(hub.repos)  # and so no backbone's
    assert len(hub.blobs) == 4
    for repo in hub.repos.values():
        assert repo["private"]
        assert repo["files"].keys() == SHARED
        for secret in (tmp_path.parent, creatures.name, "000.png"):
            assert not any(str(secret).encode() in content for content in repo["files"].values())


def test_the_cards_code_runs_with_the_pushed_patches(run, creatures, hub, tmp_path):
    assert hub.pinet("push", run, "org/m", "--public", "--with-patches").out.strip() == f"{hub.url}/org/m"
    repo = hub.repos["org/m"]
    assert not repo["private"]
    assert not any(source["name"] for source in json.loads(repo["files"]["patches/index.json"])["sources"])
    shutil.copy(creatures / "images/Golden Fantail/018.png", tmp_path / "photo.jpg")
    (code,) = re.findall(r"```python\n(.*?)```", repo["files"]["README.md"].decode(), re.DOTALL)
    with hub.environment():
        assert python(code + "assert explanation.patches", cwd=tmp_path).startswith("Golden Fantail")
    assert (tmp_path / "explanation.html").exists()


def test_mishaps_and_second_pushes_end_well(run, hub):
    with hub.environment():
        job = subprocess.Popen(
            [sys.executable, "-c", MISHAPS, run], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def push(*flags, token=TOKEN):
        print(",".join([token, *flags]), file=job.stdin, flush=True)
        return job.stdout.readline()

    with job:
        assert "hf auth login" in push(token="")
        assert "may write" in push(token="hf_read_only")
        hub.drop = True
        assert "push again" in push()
        repo, hub.drop = hub.repos["org/m"], False
        assert not repo["files"]
        assert push("with_patches").startswith(hub.url)
        assert "its history would show them" in push("public")
        assert repo["private"]
        assert push().startswith(hub.url)
        assert repo["files"].keys() == SHARED
        assert "its history would show them" in push("public")  # although the patches are gone from the top
        assert repo["private"]
        with_patches = next(iter(repo["history"].values()))
        repo["history"], repo["branches"] = {}, {"a" * 40: with_patches}
        assert "its history would show them" in push("public")
        repo["branches"] = {"b" * 40: with_patches | {"patches/index.json": b"those of an earlier model"}}
        assert "its history would show them" in push("public", "with_patches")
        repo["branches"] = {"a" * 40: with_patches}
        hub.card_errors = ["license must be a known one"]
        assert "license must be a known one" in push("public", "with_patches")
        assert repo["private"]
        hub.card_errors = []
        assert push("public", "with_patches").startswith(hub.url)
        assert not repo["private"]
        assert "exists and is public" in push()


RELEASED = """
import sys, pinet_timm, timm, torch
model = pinet_timm.load_model(sys.argv[1])
pinet_timm.record_results(model, {"photos": 2, "accuracy": 50.0})
pinet_timm.push(model, "org/same")
pinet_timm.push(sys.argv[2], "org/released")
timm.models.push_to_hf_hub(model, "org/timm", private=True)
assert pinet_timm.load_model("hf-hub:org/timm").record == model.record
model.neck.mix.weight.data[3, 3] += 1
pinet_timm.push(model, "org/changed")
try:
    pinet_timm.load_model("hf-hub:org/gated")
except pinet_timm.PinetError as error:
    print(error)
"""


def test_a_push_has_the_users_text_but_no_folder_name_and_no_stale_figure(hub, tmp_path):
    folders = [shutil.copytree(ROOT / "tests/saved/1/model", tmp_path / name) for name in "ab"]
    for folder in folders:
        for file in (folder / "config.json", folder / "README.md"):
            file.write_text(re.sub(r'(?m)(?<=")photos(?=")|(?<=k on )photos|^photos', "clinic7", file.read_text()))
        file.write_text(file.read_text() + "\nNot for commercial use.\n")
    hub.repos["org/gated"] = {"private": False, "files": {}, "gated": True}
    with hub.environment():
        assert "org/gated is gated" in python(RELEASED, *folders)
    for name, results in {"same": {"photos": 2, "accuracy": 50.0}, "changed": {}, "released": {}}.items():
        files = hub.repos[f"org/{name}"]["files"]
        card = ModelCard(files["README.md"].decode())
        assert json.loads(files["config.json"])["pinet"]["results"] == results
        assert bool(card.data.eval_results) == ("| Accuracy | 50.0 |" in card.text) == bool(results)
        assert card.text.count("Not for commercial use.") == 1
        assert not any(b"clinic7" in content for content in files.values())


NO_NETWORK = """
import json, sys, time, pinet_timm, timm
from huggingface_hub import constants
from pinet_timm import connection
load, push = pinet_timm.load_model, pinet_timm.push
push(sys.argv[1], "org/m")
load("hf-hub:org/m")
found = []
for endpoint, job in [
    (sys.argv[2], lambda: load("hf-hub:org/m").num_classes),
    (sys.argv[2], lambda: timm.create_model("pinet_test_resnet", pretrained=True)),
    (sys.argv[3], lambda: load("hf-hub:org/other")),
    (sys.argv[3], lambda: push(sys.argv[1], "org/m")),
]:
    constants.ENDPOINT, connection._last_asked = endpoint, -1e9
    constants.HUGGINGFACE_CO_URL_TEMPLATE = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    start = time.monotonic()
    try:
        answer = job()
    except pinet_timm.PinetError as error:
        answer = error
    found.append([str(answer), time.monotonic() - start])
assert not constants.HF_HUB_OFFLINE
print(json.dumps(found))
"""


def test_without_a_network_the_cache_is_used_or_the_failure_is_quick(hub):
    with socket.create_server(("127.0.0.1", 0)) as silent, socket.socket() as closed, hub.environment():
        closed.bind(("127.0.0.1", 0))
        endpoints = [f"http://127.0.0.1:{one.getsockname()[1]}" for one in (silent, closed)]
        answers, seconds = zip(*json.loads(python(NO_NETWORK, ROOT / "tests/saved/1/model", *endpoints)))
    assert answers[0] == "2"
    assert all("Check your connection" in answer for answer in answers[1:])
    assert max(seconds) < 5


def test_a_card_has_valid_metadata_and_only_measured_results(creatures, tmp_path):
    model = train_tiny(creatures, tmp_path / "run")
    card = ModelCard.load(tmp_path / "run/README.md").data
    assert (card.library_name, card.base_model) == ("timm", "timm/test_resnet.r160_in1k")
    assert (card.license, card.eval_results) == ("apache-2.0", None)
    assert pinet("evaluate", tmp_path / "run", creatures, "--quick", "--update-card").code == 0
    figures = pinet_timm.evaluate(model, creatures, quick=True)
    listed = {row.metric_type: row.metric_value for row in ModelCard.load(tmp_path / "run/README.md").data.eval_results}
    assert {"accuracy", "stability"} < listed.keys()
    assert listed == pytest.approx({name: figures[name] for name in listed}, abs=0.051)
    pinet_timm.prune(tmp_path / "run", creatures, tmp_path / "pruned")
    assert ModelCard.load(tmp_path / "pruned/README.md").data.eval_results is None


def test_a_card_keeps_the_backbones_licence_and_users_text_as_text(run, tmp_path):
    model = pinet_timm.load_model(run)
    model.pretrained_cfg |= {"license": "cc-by-nc-4.0", "label_names": ["<b>x</b>", "![a](b)", "a|b", "# 鳥"]}
    pinet_timm.save_model(model, tmp_path)
    card = ModelCard.load(tmp_path / "README.md")
    assert card.data.license == "cc-by-nc-4.0"
    assert not any(name in card.text for name in model.label_names)
    assert "鳥" in card.text


def test_results_do_not_outlive_the_weights_they_were_measured_on(run, creatures, tmp_path):
    folder = shutil.copytree(run, tmp_path / "run")
    pinet_timm.record_results(folder, {"photos": 20, "accuracy": 95.0}, "creatures")
    model = pinet_timm.load_model(folder)
    pinet_timm.save_model(model, tmp_path / "same")
    with torch.no_grad():
        model.neck.mix.weight.neg_()
    pinet_timm.save_model(model, tmp_path / "changed")
    same, changed = (pinet_timm.load_model(tmp_path / name).record for name in ("same", "changed"))
    assert (same.results["accuracy"], same.projected) == (95, True)
    assert (changed.results, changed.projected, changed.familiar_above) == ({}, False, None)
