"""The training photos that prototypes came from, kept in the model's `patches/` folder."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path, PurePosixPath

import torch
from huggingface_hub.errors import EntryNotFoundError
from PIL import Image
from torch import Tensor

from pinet_timm.data.decoding import to_image
from pinet_timm.data.loader import ahead
from pinet_timm.data.photos import Photo
from pinet_timm.models.builder import is_saved, saved_file
from pinet_timm.models.geometry import FRAME, cell_centres
from pinet_timm.models.network import PrototypeNet
from pinet_timm.prototypes.scan import Scanner

FOLDER = "patches"
_INDEX = "index.json"


@dataclass
class Source:
    """Where one prototype came from.

    Attributes:
        file: the picture in `patches/`: exactly the pixels that the model was given, and no metadata.
        name: the photo's name in the training data.
        aspect: width over height before it was squashed.
        cell: row and column in z.
        point: that cell's centre, x and y in the frame of `geometry`.
    """

    file: str
    name: str
    aspect: float
    cell: list[int]
    point: list[int]


@dataclass
class Patches:
    """A `Source` for each prototype, and a way to open its picture."""

    sources: list[Source]
    open: Callable[[str], Image.Image]

    @classmethod
    def of(cls, model: PrototypeNet) -> "Patches | None":
        """Those saved with `model`, unless there are none or its prototypes have changed since."""
        cfg = model.pretrained_cfg
        if not (is_saved(cfg) and model.record.projected):
            return None
        try:
            index = json.loads(saved_file(cfg, f"{FOLDER}/{_INDEX}").read_text("utf-8"))
        except (FileNotFoundError, EntryNotFoundError):
            return None
        if index["prototypes"] != fingerprint(model):
            return None

        def open_picture(file: str) -> Image.Image:
            # Only the last part of the name, since the index may come from a stranger.
            return Image.open(saved_file(cfg, f"{FOLDER}/{PurePosixPath(file).name}")).convert("RGB")

        return cls([Source(**source) for source in index["sources"]], open_picture)

    def subset(self, kept: Tensor) -> "Patches":
        return replace(self, sources=[self.sources[index] for index in kept.tolist()])

    def anonymous(self) -> "Patches":
        return replace(self, sources=[replace(source, name="") for source in self.sources])

    def save(self, model: PrototypeNet, run: Path) -> None:
        folder = run / FOLDER
        folder.mkdir()
        files = {source.file for source in self.sources}
        list(ahead(lambda file: self.open(file).save(folder / PurePosixPath(file).name, compress_level=1), files))
        index = {"prototypes": fingerprint(model), "sources": [asdict(source) for source in self.sources]}
        (folder / _INDEX).write_text(json.dumps(index), "utf-8")


def fingerprint(model: PrototypeNet) -> str:
    """Identifies a model by its prototypes. It starts with a letter, so that no spreadsheet takes it for a number."""
    weights = model.head.prototypes.weight.detach().to("cpu", torch.float32)
    return "m" + hashlib.sha256(weights.numpy().tobytes()).hexdigest()[:15]
