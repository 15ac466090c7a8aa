"""An exported model gives the evidence that `explain` does, and PyTorch's compilers take every head whole."""

import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from helpers import ROOT, TINY, blobs, pinet, python
from PIL import Image

import pinet_timm
from pinet_timm.data.decoding import to_tensor
from pinet_timm.data.loader import normalise
from pinet_timm.models.heads import HEADS

SIZE = (64, 96)
KINDS = [(TINY, head, None) for head in HEADS] + [("test_vit", "pinet", "fused")]
every_kind = pytest.mark.parametrize(("backbone", "head", "neck"), KINDS)


def untrained(backbone, head, neck):
    torch.manual_seed(0)
    arguments = {"num_classes": 3, "img_size": SIZE, "head": head, "neck": neck, "prototypes_per_class": 6}
    model = timm.create_model(f"pinet_{backbone}", pretrained=backbone == TINY, **arguments).eval()
    if hasattr(model.head, "usual"):
        model.head.usual.uniform_(0, 0.1)
    return model


@every_kind
def test_onnx_gives_what_explain_does(backbone, head, neck, tmp_path):
    model, images = untrained(backbone, head, neck), [blobs(seed, SIZE[::-1]) for seed in range(3)]
    explained = [pinet_timm.explain(model, image) for image in images]
    lowest, middle, _ = sorted(one.match for one in explained)
    model.note_measured(familiar_above=(lowest + middle) / 2)
    session = onnxruntime.InferenceSession(pinet_timm.export_onnx(model, tmp_path / "model.onnx"))
    x = normalise(torch.stack(list(map(to_tensor, images))), model.pretrained_cfg).contiguous()
    for count in (1, 3):
        logits, maps, contributions, boxes, unfamiliar = session.run(None, {"image": x[:count].numpy()})
        np.testing.assert_allclose(logits, model(x[:count]).detach(), atol=1e-3)
        np.testing.assert_allclose(maps, model.similarity_maps(x[:count]).detach(), atol=1e-3)
        assert unfamiliar.tolist() == [one.match == lowest for one in explained[:count]]
        for row, one in enumerate(explained[:count]):
            expected = np.zeros(len(model.prototype_classes))
            for piece in one.evidence:
                expected[piece.prototype] = piece.contribution
                # `explain` rounds, and the peak may move by a pixel of the frame where two nearly tie.
                assert boxes[row, piece.prototype] == pytest.approx(piece.box, abs=1)
            np.testing.assert_allclose(contributions[row], expected, atol=1e-3)


def test_the_manuals_example_needs_no_torch(run, creatures, tmp_path):
    file = tmp_path / "model.onnx"
    assert pinet("export", run, "--onnx", file).code == 0
    assert "--overwrite" in pinet("export", run, "--onnx", file).err
    assert str(Path(pinet_timm.__file__).parent).encode() not in file.read_bytes()
    model, metadata = pinet_timm.load_model(run), onnxruntime.InferenceSession(file).get_modelmeta().custom_metadata_map
    assert json.loads(metadata["familiar_above"]) == model.record.familiar_above
    assert json.loads(metadata["prototype_names"]) == [""] * len(model.prototype_classes)

    exif = Image.Exif()
    exif[0x0112] = 6
    photo = Image.open(next(creatures.glob("images/*/*.png"))).resize((200, 140)).rotate(90, expand=True)
    photo.save(tmp_path / "photo.jpg", exif=exif)
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/deploy.md").read_text(), re.DOTALL)[1]
    said = python(f"import sys; sys.modules.update(torch=None, pinet_timm=None)\n{example}", cwd=tmp_path)
    one = pinet_timm.explain(run, tmp_path / "photo.jpg")
    strongest = sorted(one.evidence, key=lambda piece: -piece.contribution)[:3]
    verdict, *lines = said.splitlines()
    assert verdict == f"{one.label}: {one.probability:.0%}" + " (unfamiliar)" * bool(one.unfamiliar)
    for line, piece in zip(lines, strongest, strict=True):
        words, box = line.split(" at ")
        assert words == f"prototype {piece.prototype} adds {piece.contribution:.2f}"
        assert json.loads(box) == pytest.approx(piece.box, abs=1)  # Half a pixel may be rounded either way.
    assert Image.open(tmp_path / "evidence.png").size == (200, 140)


@every_kind
@torch.no_grad()
def test_torch_takes_the_model_as_one_graph(backbone, head, neck):
    model, x = untrained(backbone, head, neck), torch.randn(3, 3, *SIZE)
    torch.compiler.reset()
    torch.testing.assert_close(torch.compile(model, backend="eager", fullgraph=True)(x), model(x))
    if head == "pinet":  # The ONNX test has already put each of the other heads through torch.export.
        program = torch.export.export(model, (x[:2],), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
        torch.testing.assert_close(program.module()(x), model(x))
