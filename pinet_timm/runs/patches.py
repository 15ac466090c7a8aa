"""The training photos that prototypes came from, kept in the model's `patches/` folder."""

import hashlib
import itertools
import json
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path, PurePosixPath

import torch
from huggingface_hub.errors import EntryNotFoundError
from PIL import Image
from torch import Tensor

from pinet_timm.data.loader import ahead
from pinet_timm.models.builder import is_saved, reading, saved_file
from pinet_timm.models.network import PrototypeNet

FOLDER = "patches"
INDEX = f"{FOLDER}/index.json"
PICTURE = re.compile(rf"{FOLDER}/\d{{5,}}\.png")


@dataclass
class Source:
    """Where one prototype came from.

    Attributes:
        file: the picture in `patches/`. It has exactly the pixels that the model was given, and no metadata.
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

    def is_sound(self) -> bool:
        """Whether values that were read from a file have the right types."""
        texts = isinstance(self.file, str) and isinstance(self.name, str)
        return texts and self.aspect > 0 and all(len(pair) == 2 and min(pair) >= 0 for pair in (self.cell, self.point))


@dataclass
class Patches:
    """A `Source` for each prototype, and a way to open its picture."""

    sources: list[Source]
    open: Callable[[str], Image.Image]

    @classmethod
    def of(cls, model: PrototypeNet) -> Patches | None:
        """The patches that were saved with `model`, or None if there are none or the model has changed since."""
        cfg = model.pretrained_cfg
        if not (is_saved(cfg) and model.record.projected):
            return None
        try:
            path = saved_file(cfg, INDEX)
            content = path.read_bytes()
        except FileNotFoundError, EntryNotFoundError:
            return None
        with reading(path, "Restore it from a copy, or delete it to go on without the patches."):
            index = json.loads(content)
            if index["prototypes"] != fingerprint(model):
                return None
            sources = [Source(**source) for source in index["sources"]]
            if len(sources) != len(model.bank()) or not all(source.is_sound() for source in sources):
                raise ValueError("it does not give one source for each prototype")

        def open_picture(file: str) -> Image.Image:
            # Only the last part of the name, since the index may come from a stranger.
            return Image.open(saved_file(cfg, f"{FOLDER}/{PurePosixPath(file).name}")).convert("RGB")

        return cls(sources, open_picture)

    def subset(self, kept: Tensor) -> Patches:
        """The patches of the prototypes at the indices `kept`."""
        return replace(self, sources=[self.sources[index] for index in kept.tolist()])

    def joined(self, other: Patches) -> Patches:
        """These patches and then those of `other`, whose pictures get new file names."""
        taken = {PurePosixPath(source.file).name for source in self.sources}
        free = (name for number in itertools.count() if (name := f"{number:05}.png") not in taken)
        renamed = dict(zip(dict.fromkeys(source.file for source in other.sources), free))
        former = {new: old for old, new in renamed.items()}
        sources = self.sources + [replace(source, file=renamed[source.file]) for source in other.sources]
        return Patches(sources, lambda file: other.open(former[file]) if file in former else self.open(file))

    def anonymous(self) -> Patches:
        """The same patches without the names of their photos."""
        return replace(self, sources=[replace(source, name="") for source in self.sources])

    def save(self, model: PrototypeNet, run: Path) -> None:
        folder = run / FOLDER
        folder.mkdir()
        files = {source.file for source in self.sources}
        list(ahead(lambda file: self.open(file).save(folder / PurePosixPath(file).name, compress_level=1), files))
        index = {"prototypes": fingerprint(model), "sources": [asdict(source) for source in self.sources]}
        (run / INDEX).write_text(json.dumps(index), "utf-8")


def fingerprint(model: PrototypeNet) -> str:
    """Identifies a model by its prototypes. It starts with a letter, so that no spreadsheet takes it for a number."""
    weights = model.head.prototypes.weight.detach().to("cpu", torch.float32)
    return "m" + hashlib.sha256(weights.numpy().tobytes()).hexdigest()[:15]
