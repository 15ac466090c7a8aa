"""Carries a user's own text and metadata over from one version of a model card to the next.

A card ends in a comment that lists a short hash of each generated line and metadata entry. All else is the user's.
"""

import hashlib
import re
from collections import defaultdict
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import yaml

from pinet_timm.errors import PinetError

Card = tuple[dict[str, Any], str]  # the metadata and the Markdown
_STAMP = "<!-- Text that you add to this card is kept. Generated lines: {} -->\n"
_STAMPED = re.compile(re.escape(_STAMP.strip()).replace(r"\{\}", "([0-9a-f ]*)"))
_FIGURES = "model-index"  # always generated, so that no figure outlives its weights


@dataclass
class Notes:
    """What a user has added to a card: metadata, and blocks of text under each generated heading."""

    metadata: dict[str, Any] = field(default_factory=dict)
    blocks: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def __bool__(self) -> bool:
        return bool(self.metadata or self.blocks)


def read_notes(path: Path, generated: Card | None = None) -> Notes:
    """The user's part of the card at `path`. If that lacks the comment, `generated` tells which part is not."""
    text = path.read_text("utf-8-sig", "surrogateescape")
    stamp = _STAMPED.search(text)
    known = stamp[1].split() if stamp else _hashes(generated) if generated else []
    front, body = re.findall(r"(?s)\A(?:\s*---\n(.*?\n)---\n)?(.*)", _STAMPED.sub("", text))[0]
    try:
        metadata = dict(yaml.safe_load(front) or {})
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise PinetError(f"The metadata at the top of {path} is not valid YAML. Mend it, and try again.") from error
    notes = Notes(
        {key: value for key, value in metadata.items() if key != _FIGURES and _hash((key, value)) not in known}
    )
    lines = body.split("\n")
    filled = [number for number, line in enumerate(lines) if line.strip()]
    matcher = SequenceMatcher(None, known, [_hash(lines[number].rstrip()) for number in filled], autojunk=False)
    heading = ""
    for verdict, _, _, start, stop in matcher.get_opcodes():
        if verdict == "equal":
            heading = next((lines[n] for n in reversed(filled[start:stop]) if lines[n].startswith("## ")), heading)
        elif start < stop:
            notes.blocks[heading.rstrip()].append("\n".join(lines[filled[start] : filled[stop - 1] + 1]))
    return notes


def write_card(path: Path, generated: Card, notes: Notes) -> None:
    """Write the generated card, with each block of `notes` at the end of the section that it stood in."""
    metadata, text = generated
    blocks = dict(notes.blocks)
    parts: list[str] = []
    for section in re.split(r"(?m)^(?=## )", text):
        parts += [section.strip(), *blocks.pop(section.partition("\n")[0] if parts else "", [])]
    parts += [block for rest in blocks.values() for block in rest]
    front = yaml.safe_dump(metadata | notes.metadata, allow_unicode=True, sort_keys=False)
    stamp = _STAMP.format(" ".join(_hashes(generated)))
    path.write_text("\n\n".join([f"---\n{front}---", *parts, stamp]), "utf-8", "surrogateescape")


def is_card(path: Path) -> bool:
    return b"made with `pinet_timm`" in path.read_bytes()


def is_unedited(path: Path, generated: Card | None = None) -> bool:
    try:
        return not read_notes(path, generated)
    except PinetError:
        return False


def _hashes(card: Card) -> list[str]:
    metadata, text = card
    return [*map(_hash, metadata.items()), *(_hash(line.rstrip()) for line in text.split("\n") if line.strip())]


def _hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:6]
