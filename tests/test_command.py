"""No mistake ends in a traceback: `pinet()` would raise it here."""

import pytest
from helpers import PINET, TINY, pinet, process

import pinet_timm


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("train DATA --model resnet43 --output OUT", "Did you mean 'pinet_resnet34'"),
        ("train DATA --model resnet34.tv --output OUT", "tv_in1k"),
        ("train DATA --model ./nowhere --output OUT", "not a trained model"),
        ("train nowhere --model TINY --output OUT", "no folder nowhere"),
        ("train PHOTO --model TINY --output OUT", "Give the folder"),
        ("train DATA --model TINY --output PHOTO", "is a file"),
        ("train DATA --model TINY --output OUT --epoch 3", "did you mean --epochs"),
        ("train DATA --model TINY --output OUT --epochs 0", "at least 1"),
        ("train DATA --model TINY --output OUT --epochs many", "invalid int"),
        ("train DATA --model TINY --output OUT --img-size 5", "from 32"),
        ("train DATA --model TINY --output OUT --log-with nothing", "tracker"),
        ("train DATA --model TINY --output OUT --seed 99999999999999999999999", "seed"),
        ("train DATA --model TINY --output OUT --group-by site", "--group-by"),
        ("train DATA --model RUN --output OUT --recipe paper", "--recipe default"),
        ("trian DATA", "train"),
        ("evaluate DATA RUN", "not a trained model"),
        ("evaluate RUN DATA --sigmas -1", "sigmas"),
        ("evaluate RUN DATA --quick --json DATA", "directory"),
        ("predict RUN nothing.jpg", "No such file"),
        ("predict RUN PHOTO --boxes nothing.csv", "No such file"),
        ("explain RUN nothing.jpg --output OUT", "nothing.jpg"),
        ("explain RUN PHOTO --output PHOTO", "is a file"),
        ("prune RUN DATA --output OUT --keep 50", "share"),
        ("prune RUN DATA --output RUN --overwrite", "input model"),
        ("rate RUN DATA --ratings OUT --simulate 0", "1 or more"),
        ("refine RUN DATA --ratings nothing.csv --output OUT", "No such file"),
        ("refine RUN DATA --reward PHOTO --output OUT", "not a reward model"),
        ("push RUN name", "ORG/NAME"),
    ],
)
def test_a_mistake_gets_advice_and_leaves_nothing_behind(command, advice, run, creatures, tmp_path):
    photo = creatures / "images/Golden Fantail/000.png"
    words = {"DATA": creatures, "RUN": run, "TINY": TINY, "OUT": tmp_path / "out", "PHOTO": photo}
    outcome = pinet(*(words.get(word, word) for word in command.split()))
    assert outcome.code != 0
    assert advice in outcome.err
    assert not (tmp_path / "out").exists()


def test_no_network_gets_a_line_that_says_so(creatures, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hf")}
    outcome = process(*PINET, "train", creatures, "--output", tmp_path / "run", check=False, **offline)
    assert (outcome.code, "Traceback" in outcome.err) == (1, False)
    assert "Check your connection" in outcome.err.splitlines()[-1]


def test_the_demo_ends_by_naming_a_page(open_page, tmp_path):
    outcome = pinet("demo", "--output", tmp_path, "--model", TINY)
    assert outcome.out.splitlines()[-1] == f"Open {tmp_path / 'report/index.html'}"
    assert open_page(tmp_path / "report/index.html").locator(".list button").count() == 40
    assert pinet_timm.load_model(tmp_path / "model").record.results["accuracy"] >= 90
