"""What `--resume` finds in an output folder."""

import json
from pathlib import Path
from typing import Any

from pinet_timm.errors import PinetError
from pinet_timm.methods.recipe import Recipe, former_settings, get_recipe, same_layers
from pinet_timm.models.builder import CONFIG, reading
from pinet_timm.runs.folder import CHECKPOINT, LOG, checkpoint_metadata
from pinet_timm.training.checkpoint import Checkpoint, require_same
from pinet_timm.writer import peek_json


def stage_reached(output: Path, checkpoint: Checkpoint, overwrite: bool) -> str:
    """Whether this run is "stopped", "finished" or "new" in `output`. Another run there is refused, or overwritten."""
    try:
        if checkpoint.path.exists():
            checkpoint.check()
            return "stopped"
        if (output / CONFIG).exists():
            if not (output / LOG).exists():
                raise PinetError(f"{output} holds a model that `pinet train` did not make. Use --overwrite.")
            with reading(output / LOG, "Restore it, or train again with --overwrite."):
                require_same({**json.loads((output / LOG).read_bytes())["identity"]}, checkpoint.identity)
            return "finished"
    except PinetError:
        if not overwrite:
            raise
    return "new"


def identity_in(output: Path) -> dict[str, Any]:
    """The identity of the run in `output`, or nothing. Format 1 split photos by other rules, and did not say so."""
    identity = (checkpoint_metadata(output / CHECKPOINT) or peek_json(output / LOG)).get("identity")
    return {"split_format": 1} | identity if isinstance(identity, dict) else {}


def is_from_earlier_release(identity: dict[str, Any], recipe: Recipe) -> bool:
    """Such a run lacks some of today's settings or, once it has been resumed, says so."""
    return bool(identity) and identity.get("earlier_release", not vars(recipe).keys() <= identity.keys())


def as_begun(recipe: Recipe, changes: dict[str, Any], identity: dict[str, Any]) -> Recipe:
    """`recipe` with the settings that its name stood for when the run of `identity` was begun."""
    if not same_layers(recipe, identity.get("head"), identity.get("neck")):
        return recipe
    begun = former_settings(recipe) | {name: identity[name] for name in vars(recipe) if name in identity}
    return get_recipe(recipe, **begun | changes)
