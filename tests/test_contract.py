"""timm's model contract: over eight varied families here, and over all of them with `make sweep`."""

import copy
from fnmatch import fnmatch

import pytest
import timm
import torch
from timm.models import group_parameters

import pinet_timm

VARIED = [
    "test_resnet",
    "vgg11",
    "test_convnext",
    "test_efficientnet",
    "mobilenetv3_small_050",
    "test_vit",
    "test_nfnet",
    "levit_128s",
]
REQUIRED = [
    "vgg16",
    "vgg19",
    "resnet34",
    "resnet152",
    "densenet121",
    "densenet161",
    "vit_tiny_patch16_224",
    "vit_small_patch16_224",
    "convnext_tiny",
    "swin_tiny_patch4_window7_224",
    "efficientnet_b0",
    "mobilenetv3_large_100",
    "vit_small_patch14_dinov2",
]
READS_VALUES = pytest.mark.xfail(reason="timm's own code reads tensor values, and so cannot run on the meta device")
FAMILIES = [
    pytest.param(module, marks=[READS_VALUES] * (module == "gemma4_vit"))
    for module in timm.list_modules()
    if module != "registry"
]


def run_on_meta(name):
    model = timm.create_model(f"pinet_{name}", num_classes=3, device="meta", dtype=torch.float32).eval()
    assert all(tensor.is_meta for tensor in model.state_dict().values())
    with torch.no_grad():
        assert model(torch.empty(1, *model.pretrained_cfg["input_size"], device="meta")).shape == (1, 3)
    return model


def small_size(name):
    """Small sizes where the backbone takes any, to keep the sweep short."""
    cfg = timm.get_pretrained_cfg(name)
    if cfg.fixed_input_size or (cfg.min_input_size or (0,))[-1] > 128:
        return cfg.input_size[1:]
    return (112, 168) if name.startswith("deepseek") else (128, 192)  # its patches are 14 pixels


def check_contract(name):
    torch.manual_seed(0)
    size = small_size(name)

    def create(**kwargs):
        return timm.create_model(f"pinet_{name}", **{"num_classes": 3, "img_size": size} | kwargs)

    model, x = create(), torch.randn(2, 3, *size)
    parameters = dict(model.named_parameters())

    # A full training step with live guidance reaches every parameter, and so does a loop that only calls the model.
    for loss in (lambda: pinet_timm.Objective(model)(x, torch.tensor([0, 2]))["total"], lambda: model(x).mean()):
        model.zero_grad()
        loss().backward()
        assert [key for key, p in parameters.items() if p.requires_grad and p.grad is None] == []
    gradients = [p.grad for p in parameters.values()]
    assert all(gradient.isfinite().all() for gradient in gradients if gradient is not None)
    z_hat = model.imagine(x)
    assert not torch.equal(z_hat[0], z_hat[1])

    cfg = model.pretrained_cfg
    first = [cfg["first_conv"]] if isinstance(cfg["first_conv"], str) else cfg["first_conv"]
    assert all(f"{layer}.weight" in parameters for layer in (*first, cfg["classifier"]))
    assert len(group_parameters(model, model.group_matcher())) > 1
    assert all(any(fnmatch(key, pattern) for key in parameters) for pattern in model.no_weight_decay())

    model.eval()
    x = x[:1]
    with torch.no_grad():
        z = model.forward_features(x)
        logits = model.forward_head(z)
        assert z.shape[:2] == (1, model.num_features)
        assert z_hat.shape[1:] == z.shape[1:]
        assert model.compare(z).shape == (1, 30, *z.shape[2:])
        assert model.forward_head(z, pre_logits=True).shape == (1, model.head_hidden_size)
        final, stages = model.forward_intermediates(x)
        assert torch.equal(final, z)
        assert [stage.shape[1] for stage in stages] == [level["num_chs"] for level in model.feature_info]

        twin = copy.deepcopy(model)
        assert torch.equal(twin(x), logits)
        assert twin.to(torch.bfloat16)(x.bfloat16()).dtype == torch.bfloat16
        twin.reset_classifier(5)
        assert twin.forward_head(z.bfloat16()).shape == (1, 5)
        assert not twin.head.training
        twin.reset_classifier(0, "")
        assert twin.forward_head(z).shape == z.shape

        if model.quirk.rgb_only:
            with pytest.raises(pinet_timm.PinetError, match="three channels"):
                create(in_chans=1)
        else:
            assert create(num_classes=0, in_chans=1).eval()(x[:, :1]).shape == (1, model.head_hidden_size)
        extractor = create(features_only=True).eval()
        assert [stage.shape[1] for stage in extractor(x)] == extractor.feature_info.channels()

        torch.compiler.reset()
        torch.testing.assert_close(torch.compile(model, backend="eager")(x), logits)
        torch.testing.assert_close(torch.export.export(model, (x,)).module()(x), logits, atol=1e-4, rtol=1e-4)

        if size[0] == size[1]:  # otherwise all of the above was at another, non-square size
            try:
                other = create(img_size=(size[0], 2 * size[1])).eval()
            except pinet_timm.PinetError:
                pass  # refused clearly, at creation
            else:
                assert other(torch.randn(1, 3, size[0], 2 * size[1])).shape == (1, 3)

    try:
        model.set_grad_checkpointing()
    except pinet_timm.PinetError:
        return
    checkpointed = model(x)
    checkpointed.sum().backward()
    torch.testing.assert_close(checkpointed, logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", VARIED)
def test_contract(name):
    run_on_meta(name)
    check_contract(name)


@pytest.mark.parametrize("name", REQUIRED)
def test_the_papers_backbones_and_other_favourites_run_at_224(name):
    model = run_on_meta(name)
    assert model.img_size == (224, 224)
    assert model.imagine(torch.empty(2, 3, 224, 224, device="meta")).shape[2] in ((14, 16) if "vit" in name else (28,))


@pytest.mark.sweep
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family(family):
    """Runs every architecture on the meta device, then the contract on the family's smallest."""
    costs, failed = {}, {}
    for name in timm.list_models(module=family):
        try:
            model = run_on_meta(name)
        except Exception as error:
            failed[name] = repr(error)[:200]
        else:
            costs[name] = sum(p.numel() for p in model.parameters()) * small_size(name)[0] * small_size(name)[1]
    if costs:
        check_contract(min(costs, key=costs.get))
    assert failed == {}


@pytest.mark.sweep
def test_gemma_trains():
    model = timm.create_model("pinet_gemma4_vit_167m", num_classes=3, img_size=96)
    pinet_timm.Objective(model)(torch.randn(2, 3, 96, 96), torch.tensor([0, 2]))["total"].backward()
    assert [key for key, p in model.named_parameters() if p.requires_grad and p.grad is None] == []
