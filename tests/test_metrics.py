import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from helpers import outside_data
from PIL import Image
from safetensors import safe_open

import pinet_timm
from pinet_timm.data.annotations import parts_in_frame
from pinet_timm.data.photos import Photo
from pinet_timm.evaluation import metrics
from pinet_timm.evaluation.locality import locality
from pinet_timm.geometry import METRIC_GEOMETRY, peak_cells
from pinet_timm.prototypes.scan import Scanner

peaks = METRIC_GEOMETRY.peaks


def test_published_codes_scores_are_reproduced():
    photos = pinet_timm.load_data(outside_data("cub20")).photos
    with safe_open(outside_data("metric-vectors.safetensors"), "pt") as file:
        expected = {name: float(value) for name, value in file.metadata().items()}
        photos = [photos[number - 1] for number in file.get_tensor("image_ids")]
        maps = [file.get_tensor(name) for name in ("maps_clean", "maps_noisy")]
    parts = torch.stack([parts_in_frame(photo, tuple(map(int, photo.box)), 224) for photo in photos])
    labels, present = torch.tensor([int(photo.label[:3]) for photo in photos]), torch.ones(len(photos), 10, dtype=bool)
    clean, noisy = (metrics.part_hits(peaks(one), parts) for one in maps)
    found = {
        "consistency": metrics.consistency(clean, parts, labels, present),
        "consistency_noisy": metrics.consistency(noisy, parts, labels, present),
        "stability": metrics.stability(clean, noisy, labels, present),
    }
    assert found == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("grid", [(7, 7), (14, 14), (5, 9)])
def test_peaks_and_activation_precision_match_plain_upsampling(grid):
    maps = torch.randn(40, *grid, generator=torch.Generator().manual_seed(0))
    maps[20:] += 10
    large = F.interpolate(maps[:, None], (224, 224), mode="bicubic")[:, 0].numpy()
    assert peaks(maps).tolist() == [list(np.unravel_index(one.argmax(), one.shape))[::-1] for one in large]
    mask = torch.zeros(224, 224, dtype=bool)
    mask[30:150, 60:] = True
    hot = [(one - min(one.min(), 0)) * (one > np.percentile(one, 95)) for one in large]
    expected = [one[mask.numpy()].sum() / one.sum() for one in hot]
    assert metrics.activation_precision(maps, mask).tolist() == pytest.approx(expected, abs=1e-3)


def test_a_box_includes_its_edge_and_only_visible_parts():
    parts = torch.tensor([[[136, 64, 1], [137, 100, 1], [100, 100, 0]]])
    assert metrics.part_hits(torch.tensor([[[100, 100]]]), parts).tolist() == [[[True, False, False]]]


def test_consistency_counts_only_photos_that_show_the_part():
    parts = torch.zeros(6, 1, 3, dtype=torch.long)
    parts[:5, 0, 2] = 1
    hits = torch.zeros(6, 3, 1, dtype=bool)
    hits[:4, 0], hits[:3, 1] = True, True
    present = torch.tensor([[True, True, False]] * 6)
    assert metrics.consistency(hits, parts, torch.zeros(6), present) == 50


def test_stability_weighs_prototypes_not_photos():
    labels, hits = torch.tensor([0, 0, 0, 1]), torch.zeros(4, 1, 2, dtype=bool)
    moved = hits.clone()
    moved[3, 0, 1] = True
    assert metrics.stability(hits, moved, labels, torch.ones(4, 1, dtype=bool)) == 50


def test_the_guards_see_through_copies():
    everywhere, scores = torch.ones(1, 5, dtype=bool), torch.ones(1, 5)
    copies = torch.full((1, 5, 2), 100)
    spread = torch.tensor([[[36, 36], [110, 36], [186, 36], [36, 150], [186, 150]]])
    assert (metrics.distinct(copies, everywhere), metrics.distinctiveness(copies, scores, everywhere)) == (1, 0)
    assert (metrics.distinct(spread, everywhere), metrics.distinctiveness(spread, scores, everywhere)) == (5, 100)
    assert metrics.distinct(spread, ~everywhere) == 0
    assert float(metrics.box_overlap(torch.tensor([[100, 100], [136, 100]]))[0, 1]) == pytest.approx(1 / 3)


def test_on_target_weighs_positive_contributions_and_allows_eight_pixels():
    mask, maps = torch.zeros(224, 224, dtype=bool), torch.zeros(4, 224, 224)
    mask[100, 50] = True
    for index, (y, x) in enumerate([(108, 42), (100, 59), (100, 50), (0, 0)]):
        maps[index, y, x] = 1
    target = metrics.grown(mask)
    assert int(target.sum()) == 17 * 17
    assert metrics.on_target(maps, torch.tensor([3.0, 1, -5, 2]), target) == pytest.approx(0.5)
    assert metrics.on_target(maps, -torch.ones(4), target) == 0


@pytest.mark.parametrize(("mixed", "inside"), [(0.0, 100), (1.0, 100 * 86**2 / 224**2)])
def test_inside_and_outside_tell_local_features_from_global_ones(mixed, inside, tmp_path):
    """Each class is one flat colour, and a cell is either its own pixels or the mean of the photo."""
    photos = []
    for label, colour in enumerate(["red", "blue"]):
        Image.new("RGB", (224, 224), colour).save(tmp_path / f"{label}.png")
        photos.append(Photo(colour, tmp_path / f"{label}.png", str(label)))
    model = timm.create_model("pinet_test_resnet", num_classes=2, img_size=224, prototypes_per_class=1, prototype_dim=3)
    model.head.prototypes.weight.data = torch.tensor([[1.0, 0, 0], [0, 0, 1]])
    scanner, middle = Scanner.for_data(model, photos), torch.zeros(14, 14)
    middle[7, 7] = 1
    scanner.encode = lambda x: torch.lerp(F.avg_pool2d(x, 16), x.mean((2, 3), keepdim=True), mixed) + middle
    expected = {"inside": inside, "outside": 100 - inside, "box_area": 100 * 86**2 / 224**2}
    assert locality(scanner, photos, 0) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_maps_peak_cell_is_the_first_of_its_highest(layout):
    maps = torch.randint(-9, 0, (3, 20, 5, 7), generator=torch.Generator().manual_seed(0)).float()
    assert peak_cells(maps.contiguous(memory_format=layout)).equal(maps.flatten(2).argmax(2))
