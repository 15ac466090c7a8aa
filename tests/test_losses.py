"""Each loss against a plain loop written from its equation, with classes of uneven size."""

import math
from statistics import fmean

import pytest
import timm
import torch

import pinet_timm
from pinet_timm.methods import losses
from pinet_timm.methods.pinet.method import alignment

LABELS = [2, 0, 1]
OWNERS = [0, 0, 1, 1, 1, 2]


def cos(a, b):
    return float(a @ b / (a.norm() * b.norm()))


def cells(z):
    return [z[:, i, j] for i in range(z.shape[1]) for j in range(z.shape[2])]


def of_class(label):
    return [j for j, owner in enumerate(OWNERS) if owner == label]


def cross_entropy(logits, label):
    return math.log(sum(map(math.exp, logits))) - logits[label]


def prepare(recipe, **kwargs):
    torch.manual_seed(0)
    model = timm.create_model(
        "pinet_test_resnet", num_classes=3, neck="sigmoid", prototypes_per_class=[2, 3, 1], **kwargs
    )
    for parameter in model.head.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    x = torch.randn(3, 3, 96, 96)
    found = pinet_timm.Objective(model, recipe)(x, torch.tensor(LABELS))
    return model.requires_grad_(False), x, {name: value.item() for name, value in found.items()}


def test_all_seven_terms_of_equation_6():
    model, x, found = prepare("paper")
    z, z_hat = model.forward_features(x), model.imagine(x)
    certain, uncertain = ([p / p.norm() for p in bank.weight] for bank in (model.head.prototypes, model.head.uncertain))
    raw = model.head.aggregation.weight.exp().tolist()

    def classification(maps, bank):
        total = []
        for one, label in zip(maps, LABELS):
            scores = [max(float(cell @ p) for cell in cells(one)) for p in bank]
            logits = [
                10 * sum(raw[j] * scores[j] for j in of_class(c)) / sum(raw[j] for j in of_class(c)) for c in range(3)
            ]
            total.append(cross_entropy(logits, label))
        return fmean(total)

    def closest(own):
        return fmean(
            max(cos(cell, p) for cell in cells(one) for p, owner in zip(certain, OWNERS) if (owner == label) == own)
            for one, label in zip(z, LABELS)
        )

    gaps = []
    for real, imagined, label in zip(map(cells, z), map(cells, z_hat), LABELS):
        r = max(range(9), key=lambda place: max(float(real[place] @ certain[j]) for j in of_class(label)))
        gaps += [abs(cos(real[r], real[other]) - cos(imagined[r], imagined[other])) for other in range(9)]

    expected = {
        "certain": classification(z, certain),
        "uncertain": classification(z_hat, uncertain),
        "cluster": -closest(own=True),
        "separation": closest(own=False),
        "orthogonality": sum(
            abs(cos(certain[a], certain[b]) - (a == b)) for c in range(3) for a in of_class(c) for b in of_class(c)
        ),
        "feature": fmean(gaps),
        "prototype": 1 - fmean(map(cos, certain, uncertain)),
    }
    expected["total"] = (
        expected["certain"]
        + 0.8 * expected["cluster"]
        + 0.08 * expected["separation"]
        + 1e-4 * expected["orthogonality"]
    ) + 0.3 * (expected["uncertain"] + expected["feature"] + expected["prototype"])
    assert found == pytest.approx(expected, abs=1e-4)


def test_protopnets_losses():
    model, x, found = prepare("protopnet", head="protopnet")
    bank, last = model.head.prototypes.weight, model.head.last_layer.weight.tolist()
    nearest = [
        [min(float((cell - p).square().sum()) for cell in cells(z)) for p in bank] for z in model.forward_features(x)
    ]
    logits = [[sum(w * math.log((d + 1) / (d + 1e-4)) for w, d in zip(row, one)) for row in last] for one in nearest]
    expected = {
        "certain": fmean(map(cross_entropy, logits, LABELS)),
        "cluster": fmean(min(one[j] for j in of_class(label)) for one, label in zip(nearest, LABELS)),
        "separation": -fmean(
            min(d for d, owner in zip(one, OWNERS) if owner != label) for one, label in zip(nearest, LABELS)
        ),
        "sparsity": sum(abs(last[c][j]) for c in range(3) for j in range(6) if OWNERS[j] != c),
    }
    del found["total"]
    assert found == pytest.approx(expected, rel=1e-4)


def test_alignment():
    torch.manual_seed(0)
    deep, shallow, maps = torch.randn(1, 5, 2, 2), torch.randn(1, 3, 4, 4), torch.randn(1, 3, 2, 2)
    coarse, fine = cells(deep[0]), [shallow[0, :, i : i + 2, j : j + 2].flatten() for i in (0, 2) for j in (0, 2)]
    peaks = [int(one.argmax()) for one in maps[0, :2]]
    expected = fmean(
        max(0, abs(cos(coarse[r], coarse[k]) - cos(fine[r], fine[k])) - 0.1) for r in peaks for k in range(4)
    )
    assert float(alignment(deep, shallow, maps, torch.tensor([[True, True, False]]))) == pytest.approx(
        expected, abs=1e-5
    )


def test_pull():
    own = torch.tensor([[True, True, False], [False, False, True]])
    assert float(losses.pull(torch.tensor([[0.2, 0.4, 0.9], [0.1, 0.1, 0.7]]), own)) == pytest.approx(-0.5)


def test_anchor_follows_a_mirrored_photo_and_ignores_what_is_out_of_view():
    torch.manual_seed(0)
    maps = torch.randn(1, 2, 4, 4)
    mirrored = torch.nn.functional.affine_grid(
        torch.tensor([[[-1.0, 0, 0], [0, 1, 0]]]), [1, 1, 4, 4], align_corners=False
    )
    anchors = torch.tensor([[[-0.75, 0.25], [3.0, 3.0]]])  # row 2 and column 0, which the mirror shows in column 3
    blob = [math.exp(-((i - 2) ** 2 + (j - 3) ** 2) / (2 * 0.7**2)) for i in range(4) for j in range(4)]
    logits = (maps[0, 0].flatten() / 0.1).tolist()
    expected = sum(weight * cross_entropy(logits, place) for place, weight in enumerate(blob)) / sum(blob) / 2
    assert float(losses.anchor(maps, anchors, mirrored, torch.ones(1, 2, dtype=bool))) == pytest.approx(
        expected, rel=1e-4
    )
