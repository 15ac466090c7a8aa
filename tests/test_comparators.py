"""The published methods' equations: against their official code's results, and against plain loops."""

from itertools import combinations, permutations
from statistics import fmean

import pytest
import timm
import torch
from helpers import outside_data
from safetensors.torch import load_file
from test_losses import cells, cos, cross_entropy

import pinet_timm
from pinet_timm.methods.protopool import method as pool
from pinet_timm.methods.protopshare import method as share

# Our name for each loss, and the official vectors' name with the sign that turns ours into theirs.
DISTANCES = {"certain": ("cross_entropy", 1), "cluster": ("cluster", 1), "separation": ("separation", -1)}
COSINES = DISTANCES | {"orthogonality": ("orthogonality", 1)}
L1, TOTAL = {"sparsity": ("l1", 1)}, {"total": ("total", 1)}


def section(vectors, prefix):
    return {name.removeprefix(prefix + "/"): value for name, value in vectors.items() if name.startswith(prefix + "/")}


@pytest.fixture(scope="module")
def official():
    return load_file(outside_data("method-vectors.safetensors"))


def same(ours, theirs):
    torch.testing.assert_close(ours.detach().to(theirs), theirs, atol=1e-4, rtol=0)


def same_losses(ours, theirs, names, prefix=""):
    for name, (key, sign) in names.items():
        same(sign * ours[prefix + name], theirs[f"loss/{key}"])


def model_with(head, bank, last_layer=None, classes=4, **args):
    args = {"prototypes_per_class": len(bank) // classes} | args
    model = timm.create_model("pinet_test_resnet", num_classes=classes, head=head, prototype_dim=bank.shape[1], **args)
    model.head.prototypes.weight.data = bank
    if last_layer is not None:
        model.head.last_layer.weight.data = last_layer
    return model


def losses_of(model, recipe, labels, step=None, **features):
    """The real objective, with `features` in place of the backbone and neck."""
    objective = pinet_timm.Objective(model, recipe)
    objective.method.features = lambda *_: features
    if step is not None:
        objective.method.step, objective.method.steps = step, 100
    return objective(torch.zeros(len(labels), 3, 8, 8), labels)


def same_answers(model, theirs):
    same(model.scores(theirs["z"]), theirs["scores"])
    same(model.forward_head(theirs["z"]), theirs["logits"])


def test_evalprotopnets_vectors(official):
    v = section(official, "evalprotopnet")
    model = model_with("pinet", v["prototypes"], neck="sigmoid")
    model.head.aggregation.weight.data = v["aggregation"]
    same_answers(model, v)
    found = losses_of(model, "evalprotopnet", v["labels"], z=v["z"], deep=v["deep"], shallow=v["shallow"])
    same_losses(found, v, COSINES | TOTAL | {"alignment": ("alignment", 1)})
    same(losses_of(model, "evalprotopnet", v["labels"], z=v["z"])["total"], v["loss/total_warmup"])


def test_tesnets_vectors(official):
    v = section(official, "tesnet")
    model = model_with("tesnet", v["prototypes"], v["last_layer"])
    same_answers(model, v)
    found = losses_of(model, "tesnet", v["labels"], z=v["z"])
    same_losses(found, v, COSINES | L1 | TOTAL | {"subspace": ("subspace", -1)})


def test_protopshares_vectors(official):
    v = section(official, "protopshare")
    model = model_with("protopshare", v["prototypes"], v["last_layer"])

    def check(theirs):
        same(model.bank(), theirs["prototypes"])
        same(model.head.class_weights(), theirs["last_layer"])
        same(model.head.membership(), theirs["owners"])
        same_answers(model, theirs | {"z": v["z"]})
        same_losses(losses_of(model, "protopshare", v["labels"], z=v["z"]), theirs, DISTANCES | L1 | TOTAL)
        same(distances := model.head.distance(v["z"], model.bank()).amin((2, 3)), theirs["min_distances"])
        return distances.detach()

    differences, rank = share.dissimilarity(check(v)), int(v["merge/rank"])
    same(differences, v["merge/dissimilarity"])
    same(share.threshold(differences, rank), v["merge/threshold"])
    same(into := share.survivors(differences, rank), v["merge/into"])
    share.merge(model, into)
    check(section(v, "merged"))


def pool_model(bank, logits):
    model = model_with("protopool", bank, classes=len(logits), members=[range(len(bank))] * len(logits))
    model.head.open_slots(logits.shape[1])
    model.head.slot_logits.data = logits
    return model


def test_protopools_vectors(official):
    v = section(official, "protopool")
    model = pool_model(v["prototypes"], v["assignment_logits"])
    model.head.slot_weights = v["last_layer"]
    sharpness = pinet_timm.get_recipe("protopool").method().sharpness()
    same(torch.tensor(sharpness), v["sharpness"])
    same(choices := pool.assignment(v["assignment_logits"], sharpness, v["gumbel_noise"]), v["assignment"])
    distances = model.head.distance(v["z"], model.bank())
    same(distances.amin((2, 3)), v["min_distances"])
    same(distances.mean((2, 3)), v["mean_distances"])
    same(scores := pool.slot_scores(distances, choices), v["scores"])
    same(scores @ model.head.slot_weights.T, v["logits"])

    features = {"z": v["z"], "noise": v["gumbel_noise"]}
    found = losses_of(model, "protopool", v["labels"], **features)
    same_losses(found, v, DISTANCES | L1 | TOTAL | {"slot_orthogonality": ("orthogonality", 1)})
    partners = torch.tensor([v["labels"].tolist().index(label) for label in v["mixup/labels"].tolist()])
    found = losses_of(model, "protopool", v["labels"], share=v["mixup/share"], partners=partners, **features)
    same(found["certain"], v["mixup/cross_entropy"])
    same(found["total"], v["mixup/total"])


def twin_model(trivial, support, last_layer=None, classes=4):
    count = len(trivial) // classes
    members = [
        [start + label * count + i for start in (0, len(trivial)) for i in range(count)] for label in range(classes)
    ]
    return model_with("st_protopnet", torch.block_diag(trivial, support), last_layer, classes, members=members)


def test_st_protopnets_vectors(official):
    v = section(official, "st_protopnet")
    trivial, support = section(v, "trivial"), section(v, "support")
    z, last_layer, scores = (torch.cat([trivial[key], support[key]], 1) for key in ("z", "last_layer", "scores"))
    model = twin_model(trivial["prototypes"], support["prototypes"], last_layer)
    same_answers(model, {"z": z, "scores": scores, "logits": trivial["logits"] + support["logits"]})
    same(model.forward_head(z).argmax(1), v["predictions"])
    names = COSINES | L1 | {"cluster": ("cluster", -1), "separation": ("separation", 1)}
    for step, (branch, extra) in enumerate([("trivial", "discrimination"), ("support", "closeness")]):
        found, theirs = losses_of(model, "st_protopnet", v["labels"], step, z=z), section(v, branch)
        same_losses(found, theirs, names | {extra: (extra, 1)}, branch + "_")
        same(found["total"], theirs["loss/total"])


LABELS = torch.tensor([2, 0, 1])


@pytest.fixture
def unit_banks():
    torch.manual_seed(0)
    return torch.nn.functional.normalize(torch.randn(2, 6, 5), dim=2)


def plain_branch(z, bank):
    """Cross-entropy, and each photo's best own and other cosine, for two prototypes a class and the starting W."""
    entropies, own, other = [], [], []
    for one, label in zip(z, LABELS.tolist()):
        scores = [max(float(cell @ p) for cell in cells(one)) for p in bank]
        logits = [sum(s * (1 if j // 2 == c else -0.5) for j, s in enumerate(scores)) for c in range(3)]
        best = [max(cos(cell, p) for cell in cells(one)) for p in bank]
        entropies.append(cross_entropy(logits, label))
        own.append(max(value for j, value in enumerate(best) if j // 2 == label))
        other.append(max(value for j, value in enumerate(best) if j // 2 != label))
    return fmean(entropies), own, other


def test_tesnets_losses(unit_banks):
    bank, z = unit_banks[0], torch.rand(3, 5, 2, 2)
    found = losses_of(model_with("tesnet", bank, classes=3), "tesnet", LABELS, z=z)
    entropy, own, other = plain_branch(z, bank)
    subspace = sum(float((a.T @ a - b.T @ b).norm()) for a, b in combinations(bank.split(2), 2)) / 2**0.5
    orthogonality = sum(2 * abs(cos(*pair)) for pair in bank.split(2))
    total = entropy - 0.8 * fmean(own) + 0.08 * fmean(other) + 1e-4 * (orthogonality + 6) - 1e-7 * subspace
    assert (found["total"].item(), found["subspace"].item()) == pytest.approx((total, -subspace), abs=1e-5)


@pytest.mark.parametrize(("step", "separation", "sign"), [(0, 0.08, 1), (1, 0.48, -1)])
def test_st_protopnets_branches_take_turns(unit_banks, step, separation, sign):
    z = torch.randn(3, 10, 1, 1)
    found = losses_of(twin_model(*unit_banks, classes=3), "st_protopnet", LABELS, step, z=z)
    bank = unit_banks[step]
    entropy, *best = plain_branch(z.chunk(2, 1)[step], bank)
    own, other = (fmean(max(0, value) for value in values) for values in best)
    between = fmean(max(sign * cos(p, q) for p in a for q in b) for a, b in permutations(bank.split(2), 2))
    orthogonality = sum(2 * abs(cos(*pair)) for pair in bank.split(2))
    total = entropy - 0.8 * own + separation * other + 1e-3 * orthogonality + between + 1e-4 * 6
    assert found["total"].item() == pytest.approx(total, abs=1e-5)


def test_protopools_losses_and_settled_slots():
    torch.manual_seed(0)
    bank, z, logits, noise = torch.rand(7, 5), torch.rand(3, 5, 2, 2), 0.01 * torch.randn(3, 2, 7), torch.randn(3, 2, 7)
    model = pool_model(bank, logits)
    found = losses_of(model, "protopool", LABELS, z=z, noise=noise, share=torch.tensor(0.3), partners=LABELS)

    def answers(one, choices):
        d = torch.tensor([[(cell - p).square().sum() for cell in cells(one)] for p in bank])
        least, mean = (((choices @ values + 1) / (choices @ values + 1e-4)).log() for values in (d.amin(1), d.mean(1)))
        return (least - mean).sum(1), d.amin(1).tolist()

    q, totals = (2 * (1000 / 30**0.5 * logits + noise)).softmax(2), []
    for one, first, second in zip(z, LABELS, LABELS[LABELS]):
        scores, least = answers(one, q)
        order = q[first].sum(0).argsort(descending=True).tolist()
        entropy = 0.3 * cross_entropy(scores.tolist(), first) + 0.7 * cross_entropy(scores.tolist(), second)
        totals.append(entropy + 0.8 * min(least[j] for j in order[:2]) - 0.08 * min(least[j] for j in order[2:]))
    assert found["total"].item() == pytest.approx(fmean(totals) + fmean(cos(*pair) for pair in logits), abs=1e-5)

    picks = torch.nn.functional.one_hot(torch.tensor([[1, 1], [1, 4], [6, 2]]), 7).float()
    model.head.slot_logits.data = picks
    pool.settle_slots(model)
    assert (model.head.members, model.head.slot_logits) == ([[0], [0, 2], [1, 3]], None)
    same(model.forward_head(z), torch.stack([answers(one, picks)[0] for one in z]))


def test_pointing_slots_only_reorders_the_logits_of_those_with_a_favourite():
    torch.manual_seed(0)
    before = torch.randn(3, 2, 7)
    pool.point_slots(after := before.clone(), [[0, 3, 6], [1], []])
    assert after.argmax(2).flatten()[:3].tolist() == [0, 3, 1]
    assert torch.equal(after.sort().values, before.sort().values)
    assert torch.equal(after.flatten(0, 1)[3:], before.flatten(0, 1)[3:])


def test_merging_follows_no_chains_and_sums_weights():
    distances = torch.tensor([[0.0, 1, 2, 9, 20, 20.5]]).expand(2, 6)
    differences = share.dissimilarity(distances)
    assert differences[0].tolist() == pytest.approx([0, 2, 8, 162, 800, 840.5])
    assert share.survivors(differences, 2).tolist() == [0, 1, 2, 3, 4, 4]
    assert share.survivors(differences, 3).tolist() == [0, 0, 2, 3, 4, 4]
    model = model_with("protopshare", bank := torch.rand(6, 5), classes=3)
    share.merge(model, torch.tensor([0, 1, 0, 3, 4, 4]))
    assert model.head.members == [[0, 1], [0, 2], [3]]
    same(model.bank(), bank[[0, 1, 3, 4]])
    assert model.head.class_weights().tolist() == [[0.5, 1, -0.5, -1], [0.5, -0.5, 1, -1], [-1, -0.5, -0.5, 2]]


@pytest.mark.parametrize(
    ("name", "epochs", "cuts"),
    [("paper", 12, [7, 10]), ("evalprotopnet", 12, [7, 10]), ("tesnet", 11, [9]), ("st_protopnet", 21, [7, 9, 11, 13])],
)
def test_the_rates_fall_at_the_official_epochs(name, epochs, cuts):
    recipe = pinet_timm.get_recipe(name)
    steps = round(100 * epochs / (1 - recipe.last_layer))
    for epoch in range(5, epochs):
        for step in (100 * epoch + 2, 100 * epoch + 98):
            expected = (0.1 if name == "tesnet" else 0.2) ** sum(cut <= epoch for cut in cuts)
            assert recipe.method().rate_factor("joint", step, steps) == pytest.approx(expected)


def test_protopshare_trains_the_last_layer_after_each_round():
    recipe = pinet_timm.get_recipe("protopshare", merge_rounds=2, warmup=0.1)
    assert [(p.mode, p.stop, p.then_project) for p in recipe.method().phases(100)] == [
        *[("warm-up", 10, False), ("joint", 40, True), ("last layer", 42, False)],
        *[("joint", 98, True), ("last layer", 100, False)],
    ]
