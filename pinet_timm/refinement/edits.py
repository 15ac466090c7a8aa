"""The changes that a person asks of a model, from arguments or from the atlas's file, checked against that model."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor, tensor

from pinet_timm.data.names import NameFinder
from pinet_timm.data.photos import Photo, label_indices, printable
from pinet_timm.errors import PinetError, listing
from pinet_timm.models.builder import reading
from pinet_timm.models.network import PrototypeNet
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.runs.patches import fingerprint

FORMAT_VERSION = 1
LONGEST_NAME = 80
_NUMBER = r"\s*(-?\d+(?:\.\d*)?)\s*"


@dataclass
class Edits:
    """Every index is that of a prototype before any of the edits. What is forbidden is also dropped."""

    drop: set[int] = field(default_factory=set)
    forbid: set[int] = field(default_factory=set)
    names: dict[int, str] = field(default_factory=dict)
    pins: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path, model: PrototypeNet) -> Edits:
        with reading(path, "Save it from the atlas again."):
            saved = json.loads(path.read_bytes())
            if unknown := saved.keys() - {"format_version", "model", "drop", "forbid", "names", "pins"}:
                raise PinetError(f"{path} is not a file of edits: it has {listing(sorted(unknown), 3)}.")
            if saved.get("format_version", 1) > FORMAT_VERSION:
                raise PinetError(f"{path} was written by a newer pinet_timm. Upgrade to read it.")
            if saved.get("model", fingerprint(model)) != fingerprint(model):
                raise PinetError(f"{path} is for another model, whose numbers mean other prototypes. Mark them anew.")
            names = {int(index): name for index, name in saved.get("names", {}).items()}
            return cls(set(saved.get("drop", ())), set(saved.get("forbid", ())), names, list(saved.get("pins", ())))

    def add(self, drop: Sequence[int], forbid: bool, names: Mapping[int, str], pins: Sequence[str]) -> None:
        self.drop |= {*drop, *self.forbid}
        if forbid and not self.drop:
            raise PinetError("--forbid needs prototypes to drop. Give them with --drop.")
        self.forbid |= self.drop if forbid else set()
        self.names |= names
        self.pins = list(dict.fromkeys([*self.pins, *pins]))

    def check(self, model: PrototypeNet) -> None:
        """Refuse what cannot be done, and tidy the names' white space."""
        count = len(model.prototype_names)
        if not (self.drop or self.names or self.pins):
            raise PinetError("There is nothing to edit. Give --drop, --name, --pin or --edits.")
        for index in (*self.drop, *self.names):
            if type(index) is not int or not 0 <= index < count:
                raise PinetError(f"There is no prototype {index!r}; they run from 0 to {count - 1}.")
        if not all(isinstance(text, str) for text in (*self.names.values(), *self.pins)):
            raise PinetError("Names and pins must be text.")
        self.names = {index: " ".join(printable(name).split()) for index, name in self.names.items()}
        if too_long := [index for index, name in self.names.items() if len(name) > LONGEST_NAME]:
            raise PinetError(f"The name of prototype {too_long[0]} has more than {LONGEST_NAME} characters.")


def locate_pin(pin: str, scanner: Scanner, photos: Sequence[Photo]) -> Tensor:
    """(3,): the index in `photos`, and the row and column in z, of `CLASS=PHOTO:X,Y` in the photo's own pixels."""
    model, parts = scanner.model, re.fullmatch(rf"(.+=.+):{_NUMBER},{_NUMBER}", pin, re.DOTALL)
    if not parts:
        raise PinetError(f"A pin is CLASS=PHOTO:X,Y, such as wren=train/wren/12.jpg:140,95, not {pin!r}.")
    # The class and the photo may both have "=" in their names.
    name = max((name for name in model.label_names if parts[1].startswith(f"{name}=")), key=len, default=None)
    if name is None:
        raise PinetError(f"The model has no class {pin.partition('=')[0]!r}. It has {listing(model.label_names, 5)}.")
    typed, label = parts[1][len(name) + 1 :], model.label_names.index(name)
    own = [index for index, one in enumerate(label_indices(photos, model.label_names)) if one == label]
    found = [index for index in NameFinder([photo.name for photo in photos]).candidates(typed) if index in own]
    if len(found) != 1:
        example = f", such as {photos[own[0]].name!r}" if own else ""
        raise PinetError(f"{typed!r} is not one training photo of {name!r}{example}. Held-out photos cannot be pinned.")
    photo, x, y = photos[found[0]], float(parts[2]), float(parts[3])
    x0, y0, x1, y1 = scanner.loader.region(photo)
    if not (x0 <= x < x1 and y0 <= y < y1):
        raise PinetError(
            f"The model sees {photo.name} from {x0},{y0} to {x1 - 1},{y1 - 1}, and {x:g},{y:g} is outside."
        )
    rows, columns = next(scanner.features([photo]))[1].shape[2:]
    return tensor([found[0], math.floor((y - y0) / (y1 - y0) * rows), math.floor((x - x0) / (x1 - x0) * columns)])


def describe(edits: Edits, pinned_classes: Sequence[str]) -> list[str]:
    """Entries for the model's history, which is shared and so names no photo."""

    def numbers(indices: Any) -> str:
        return ("prototypes " if len(indices) > 1 else "prototype ") + ", ".join(map(str, sorted(indices)))

    done = {"named": edits.names, "dropped": edits.drop - edits.forbid, "dropped and forbade": edits.forbid}
    events = [f"{verb} {numbers(indices)}" for verb, indices in done.items() if indices]
    return [f"edited: {event}" for event in (*events, *(f"pinned a prototype of {name}" for name in pinned_classes))]
