import copy

import pytest
import timm
import torch
from helpers import blobs, train_tiny

import pinet_timm
from pinet_timm.data.decoding import to_tensor
from pinet_timm.models.guidance import guide, location_mask

FAMILIES = ["resnet18", "vgg11", "densenet121", "vit_tiny_patch16_224"]


def photos(count=4):
    return torch.stack([to_tensor(blobs(seed, (64, 64))) for seed in range(count)]) / 64 - 2


def create(name, **kwargs):
    torch.manual_seed(0)
    return timm.create_model(f"pinet_{name}", num_classes=3, img_size=64, **kwargs)


def test_equations_1_to_3_match_a_plain_loop():
    real, empty = torch.randn(2, 2, 4, 3, 3, generator=torch.Generator().manual_seed(0))
    guided = guide(empty, location_mask(real))
    for n, i, j in torch.cartesian_prod(torch.arange(2), torch.arange(3), torch.arange(3)).tolist():
        mask = [1 if real[n, k, i, j] > 0 else 0 for k in range(4)]
        masked = [float(empty[n, k, i, j]) * mask[k] for k in range(4)]
        assert guided[n, :, i, j].tolist() == pytest.approx([(masked[k] - min(masked)) * mask[k] for k in range(4)])


@pytest.mark.parametrize("neck", ["fused", "sigmoid"])
@pytest.mark.parametrize("name", FAMILIES)
def test_z_hat_differs_between_images_only_with_guidance(name, neck):
    model, x = create(name, neck=neck).eval(), photos()
    z_hat = model.imagine(x)
    assert z_hat.shape == model.forward_features(x).shape
    assert torch.pdist(z_hat.flatten(1)).min() > 1e-3
    model.guidance = False
    assert torch.pdist(model.imagine(x).flatten(1)).max() < 1e-3


def test_z_hat_knows_only_the_signs_of_the_first_layer():
    model, x = create("resnet18").eval(), photos()
    assert torch.equal(model.imagine(x), model.imagine(2 * x))


@pytest.mark.parametrize("name", FAMILIES)
def test_the_empty_pass_leaves_statistics_gradients_and_modes_alone(name):
    model, x = create(name).train(), photos()
    twin = copy.deepcopy(model)
    twin(x).square().sum().backward()
    logits = model(x)
    assert not model.imagine(x).requires_grad
    logits.square().sum().backward()
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close([p.grad for p in model.parameters()], [p.grad for p in twin.parameters()])
    assert all(module.training and not module._forward_hooks for module in model.modules())


@pytest.mark.parametrize("name", FAMILIES)
def test_the_uncertain_loss_reaches_the_head_alone(name):
    model = create(name, neck="sigmoid")
    pinet_timm.Objective(model, "paper")(photos(), torch.tensor([0, 1, 2, 0]))["uncertain"].backward()
    reached = {key for key, parameter in model.named_parameters() if parameter.grad is not None}
    assert reached == {"head.uncertain.weight", "head.aggregation.weight"}


@pytest.mark.parametrize("name", FAMILIES)
def test_the_warm_up_changes_no_backbone_weight(name, creatures, tmp_path):
    start = timm.create_model(f"pinet_{name}", num_classes=4, img_size=32, neck="sigmoid")
    pinet_timm.save_model(start, tmp_path / "start")
    trained = train_tiny(
        creatures, tmp_path / "run", tmp_path / "start", recipe="paper", warmup=1.0, img_size=None, batch_size=32
    )
    torch.testing.assert_close(
        trained.backbone.state_dict(), start.backbone.state_dict(), rtol=0, atol=0, check_stride=False
    )
    assert not torch.equal(trained.neck[0].weight, start.neck[0].weight)


def test_uncertain_prototypes_can_stand_in_on_real_images():
    model, x = create("resnet18").eval(), photos()
    certain = model(x)
    model.use_uncertain_prototypes()
    uncertain = model(x)
    model.use_uncertain_prototypes(False)
    model.head.prototypes.weight.data = model.head.uncertain.weight.data
    assert torch.equal(model(x), uncertain)
    assert not torch.allclose(certain, uncertain)
