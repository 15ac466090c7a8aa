"""A long run starts on smaller photos, and ends on ones of the full size."""

import pytest
import timm
from helpers import TINY, train_tiny

import pinet_timm
from pinet_timm.data.loader import Loader
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.training import small_passes
from pinet_timm.training.objective import Objective
from pinet_timm.training.small_passes import SmallPasses


def passes_of(backbone, size, photos, recipe="default"):
    model = timm.create_model(f"pinet_{backbone}", num_classes=2, img_size=size)
    return SmallPasses.of(Scanner(model, Loader(model.img_size)), pinet_timm.get_recipe(recipe), photos)


def test_the_share_grows_with_the_run_up_to_the_recipes():
    assert passes_of(TINY, 224, 500).share == pytest.approx(1 - 2400 / (7 * 500))
    assert passes_of(TINY, (224, 448), 5000) == SmallPasses(0.6, (160, 320))


@pytest.mark.parametrize(
    "case",
    [(TINY, 224, 250), (TINY, 96, 5000), ("test_vit", 224, 5000), (TINY, 224, 5000, "paper")],
    ids=["short run", "small input", "fixed size", "published recipe"],
)
def test_other_runs_keep_the_full_size(case):
    assert passes_of(*case).share == 0


def test_a_backbone_that_refuses_the_size_trains_at_its_own():
    assert passes_of("halonet26t", 256, 5000).share == 0


def test_training_sees_small_photos_first_and_saves_a_model_of_the_full_size(creatures, tmp_path, monkeypatch):
    sides, forward = [], Objective.forward
    monkeypatch.setattr(small_passes, "_AT_FULL_SIZE", 1)
    monkeypatch.setattr(
        Objective, "forward", lambda self, x, *rest: sides.append(x.shape[2]) or forward(self, x, *rest)
    )
    model = train_tiny(creatures, tmp_path / "run", img_size=192, epochs=2, small_share=0.5)
    assert sides == [128] * (len(sides) // 2) + [192] * (len(sides) // 2)
    assert model.img_size == (192, 192)
