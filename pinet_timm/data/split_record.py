"""What a run remembers of its photos, so that it can later tell them and their copies from new ones."""

import base64
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch

from pinet_timm.data.audit import audit
from pinet_timm.data.copies import TERMS, find_copies, signatures
from pinet_timm.data.identity import Identity
from pinet_timm.data.loader import Loader
from pinet_timm.data.photos import Photo
from pinet_timm.errors import PinetError

FORMAT_VERSION = 2


@dataclass
class SplitRecord:
    """The contents of `split.json`. Photos are named by their `digest`, or in format 1 by their `file_digest`.

    Attributes:
        other_seen: further photos that may not be scored, such as those that an earlier model was trained on.
        files: the name here of each file's `file_digest`, which saves decoding a file that has not changed.
        signatures: for each photo that was trained or calibrated on, its signature (see `copies`) in base64.
        complete: False if the model descends from one whose training photos are unknown.
    """

    train: list[str] = field(default_factory=list)
    val: list[str] = field(default_factory=list)
    test: list[str] = field(default_factory=list)
    other_seen: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    signatures: dict[str, str] = field(default_factory=dict)
    complete: bool = True

    @property
    def seen(self) -> set[str]:
        return {*self.train, *self.val, *self.other_seen}

    def among(self, photos: Iterable[Photo], names: Iterable[str]) -> set[Photo]:
        """Return those of the identified `photos` that are among `names`, one of this record's lists."""
        names = set(names)
        return {photo for photo in photos if {photo.digest, self.files.get(photo.file_digest)} & names}

    def copies(self, photos: Mapping[Photo, Identity]) -> set[Photo]:
        """Return those of `photos` that the model has seen, as they are or in a changed copy."""
        seen = self.among(photos, self.seen)
        rest = [photo for photo in photos if photo not in seen]
        if not self.signatures:
            return seen
        packed = bytearray().join(base64.b64decode(text) for _, text in sorted(self.signatures.items()))
        known = torch.frombuffer(packed, dtype=torch.int8).view(-1, 2, TERMS)
        return seen | {rest[place] for place, _ in find_copies([photos[photo].thumbnail for photo in rest], known)}

    def with_seen(self, photos: Mapping[Photo, Identity]) -> SplitRecord:
        """Return a record that also knows `photos`, and their copies, as seen."""
        rows = signatures([identity.thumbnail for identity in photos.values()]).numpy()
        added = {photo.digest: base64.b64encode(row.tobytes()).decode() for photo, row in zip(photos, rows)}
        return replace(
            self,
            other_seen=sorted({*self.other_seen, *added} - {*self.train, *self.val}),
            files={photo.file_digest: photo.digest for photo in photos} | self.files,
            signatures=self.signatures | added,
        )

    def also_seen(self, photos: Sequence[Photo], loader: Loader) -> SplitRecord:
        """Return the record of a model that has gone on to learn from `photos`. Only new ones are decoded."""
        new = [photo for photo in photos if self.files.get(photo.file_digest) not in self.signatures]
        return self.with_seen(audit(new, loader)[0])

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **vars(self)}, sort_keys=True)

    @classmethod
    def from_json(cls, content: str | bytes, file: object = "split.json") -> SplitRecord:
        """Read what `to_json` wrote, in this or an earlier format. Errors name `file`."""
        try:
            stored = json.loads(content)
            if (version := stored.pop("format_version", 1)) > FORMAT_VERSION:
                raise PinetError(f"{file} was written by a newer pinet_timm. Upgrade to read it.")
            record = cls(**stored)
            lists = [stored[key] for key in ("train", "val", "test", "other_seen")]
            if not all(isinstance(names, list) and all(isinstance(name, str) for name in names) for names in lists):
                raise ValueError("a list of hashes is wrong")
            if any(len(base64.b64decode(text)) != 2 * TERMS for text in record.signatures.values()):
                raise ValueError("a signature is wrong")
            record.files = {name: name for names in lists for name in names} if version == 1 else {**stored["files"]}
        except PinetError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise PinetError(
                f"{file} is cut off or damaged, so the model's training photos are unknown. Restore it, or delete it."
            ) from error
        return record
