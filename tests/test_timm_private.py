"""The private timm names in use are all in one module, and still do what that module needs."""

import importlib
import re

import pytest
import timm
from helpers import ROOT

MOVED = "timm has changed this private name. Update pinet_timm/models/timm_private.py."


@pytest.mark.parametrize(
    "name",
    [
        "_builder.pretrained_cfg_for_features",
        "_features.FeatureGetterNet",
        "_features.feature_take_indices",
        "_hub.save_config_for_hf",
    ],
)
def test_a_private_name_is_where_it_was(name):
    module, attribute = name.split(".")
    assert hasattr(importlib.import_module(f"timm.models.{module}"), attribute), MOVED


def test_timm_reads_the_private_attributes_that_we_set():
    model = timm.create_model("pinet_test_resnet", num_classes=2)
    assert timm.models.get_model_input_config(model)["first_conv"] == "backbone.conv1.0", f"_traits: {MOVED}"
    assert "pinet" in timm.models.get_model_args(model), f"_model_args: {MOVED}"


def test_no_other_module_uses_one():
    private = re.compile(r"\btimm(\.\w+)*\._\w|from timm\S* import .*\b_\w|\._traits|\._model_args")
    users = [path.name for path in (ROOT / "pinet_timm").rglob("*.py") if private.search(path.read_text())]
    assert users == ["timm_private.py"]
