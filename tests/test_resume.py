"""However a run is cut short, `--resume` gives the unbroken run's weights. `make sweep` adds twenty random kills."""

import json
import random
import resource
import shutil
import signal
import subprocess
import time
from contextlib import suppress

import pytest
import torch
from helpers import PINET, SIZE, TINY, pinet, same_weights
from safetensors import safe_open


def arguments(creatures, output, *more):
    return [
        *("train", str(creatures), "--model", TINY, "--img-size", str(SIZE), "--output", str(output)),
        *("--epochs", "4", "--batch-size", "8", "--warmup", "0.25", "--checkpoint-seconds", "0", *more),
    ]


@pytest.fixture(scope="module")
def unbroken(creatures, tmp_path_factory):
    output = tmp_path_factory.mktemp("unbroken") / "run"
    assert pinet(*arguments(creatures, output)).code == 0
    return output


def step_of(output):
    with suppress(FileNotFoundError), safe_open(output / "unfinished/checkpoint.safetensors", "np") as file:
        return json.loads(file.metadata()["pinet"])["progress"]["step"]
    return -1


def start(creatures, output, reached, *more):
    """A real process, once `reached()` holds."""
    job = subprocess.Popen(
        [*PINET, *arguments(creatures, output, *more)],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not reached():
        assert job.poll() is None, job.stderr.read()
        time.sleep(0.005)
    return job


def assert_resumes(creatures, output, unbroken):
    outcome = pinet(*arguments(creatures, output, "--resume"))
    assert outcome.code == 0, outcome.err
    assert same_weights(output, unbroken)
    assert (output / "training.json").read_text() == (unbroken / "training.json").read_text()
    assert {path.name for path in output.iterdir()} == {path.name for path in unbroken.iterdir()}


@pytest.mark.parametrize(
    ("how", "step"), [(signal.SIGKILL, 3), (signal.SIGKILL, 24), (signal.SIGINT, 9), (signal.SIGTERM, 14)]
)
def test_a_stopped_run_resumes(how, step, creatures, unbroken, tmp_path):
    job = start(creatures, tmp_path, lambda: step_of(tmp_path) >= step)
    job.send_signal(how)
    message = job.communicate()[1]
    assert job.returncode != 0
    assert "Traceback" not in message
    assert how == signal.SIGKILL or "--resume" in message
    assert len(list(tmp_path.glob("unfinished/checkpoint*"))) <= 2
    assert "epochs (was 4, now 5)" in pinet(*arguments(creatures, tmp_path, "--resume", "--epochs", 5)).err
    assert "photos or their labels" in pinet(*arguments(creatures / "images", tmp_path, "--resume")).err
    assert_resumes(creatures, tmp_path, unbroken)


def test_a_stopped_overwrite_keeps_the_old_model_and_resumes_as_advised(creatures, run, unbroken, tmp_path):
    output = shutil.copytree(run, tmp_path / "run")
    job = start(creatures, output, lambda: step_of(output) >= 3, "--overwrite")
    job.send_signal(signal.SIGINT)
    assert "with --resume added" in job.communicate()[1]
    assert same_weights(output, run)
    assert pinet(*arguments(creatures, output, "--overwrite", "--resume")).code == 0
    assert same_weights(output, unbroken)


def test_a_full_disk_loses_nothing(creatures, unbroken, tmp_path):
    job = start(creatures, tmp_path, lambda: step_of(tmp_path) >= 8)
    resource.prlimit(job.pid, resource.RLIMIT_FSIZE, (10_000, 10_000))  # writes now fail, as on a full disk
    message = job.communicate()[1]
    assert (job.returncode, "Traceback" in message, "--resume" in message) == (1, False, True)
    assert step_of(tmp_path) >= 8
    assert_resumes(creatures, tmp_path, unbroken)


def test_two_runs_cannot_share_a_folder(creatures, tmp_path):
    job = start(creatures, tmp_path, lambda: step_of(tmp_path) >= 1)
    job.send_signal(signal.SIGSTOP)
    outcome = pinet(*arguments(creatures, tmp_path, "--resume"))
    job.kill()
    job.communicate()
    assert "Another run" in outcome.err


def test_a_pickle_is_never_loaded(creatures, unbroken, tmp_path):
    class Marks:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "run/unfinished").mkdir(parents=True)
    torch.save(Marks(), tmp_path / "run/unfinished/checkpoint.safetensors")
    assert "damaged" in pinet(*arguments(creatures, tmp_path / "run", "--resume")).err
    (tmp_path / "run/config.json").write_bytes((unbroken / "config.json").read_bytes())
    torch.save(Marks(), tmp_path / "run/pytorch_model.bin")
    assert "missing or damaged" in pinet("predict", tmp_path / "run", creatures).err
    assert not (tmp_path / "ran").exists()


@pytest.fixture(scope="module")
def seconds(creatures, tmp_path_factory):
    """From a run's first file to its last."""
    output = tmp_path_factory.mktemp("timed") / "run"
    job = start(creatures, output, output.exists)
    began = time.monotonic()
    while job.poll() is None and not (output / "config.json").exists():
        time.sleep(0.005)
    elapsed = time.monotonic() - began
    job.communicate()
    return elapsed


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(20))
def test_a_kill_at_a_random_moment(seed, creatures, unbroken, seconds, tmp_path):
    job = start(creatures, tmp_path / "run", (tmp_path / "run").exists)
    time.sleep(random.Random(seed).uniform(0, seconds))
    job.kill()
    job.communicate()
    assert_resumes(creatures, tmp_path / "run", unbroken)
