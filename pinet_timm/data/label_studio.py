"""Reads what Label Studio exports: JSON files of tasks, and cells that hold JSON."""

import json
from pathlib import Path
from typing import Any

from pinet_timm.data.boxes import sized_box
from pinet_timm.data.photos import Boxes
from pinet_timm.data.tables import Row, column_key
from pinet_timm.writer import peek_json


def read_tasks(path: Path) -> list[Row]:
    """Return a JSON export as the rows that a CSV export would have. Any other file has none."""
    rows = []
    for number, task in enumerate(peek_json(path, list), 1):
        if not isinstance(task, dict):
            return []
        if isinstance(task.get("data"), dict) and isinstance(task.get("annotations"), list):
            kept = [one for one in task["annotations"] if isinstance(one, dict) and not one.get("was_cancelled")]
            values = [result.get("value", {}) for one in kept for result in one.get("result", [])]
            task = task["data"] | {"annotator": "", "label": values or ""}
        cells = {column_key(key): one if isinstance(one, str) else json.dumps(one) for key, one in task.items()}
        rows.append(Row(path, number, cells, "task"))
    titles = dict.fromkeys((title for row in rows for title in row.cells), "")
    for row in rows:
        row.cells = titles | row.cells
    return rows if "annotator" in titles else []


def read_cell(text: str) -> tuple[list[str], Boxes | None]:
    """Return the labels and boxes in a cell. A choice for the whole photo outranks the labels of its regions."""
    try:
        content = json.loads(text) if text.startswith(("[", "{")) else None
        if content is None:
            return [text] if text else [], None
        items: list[Any] = content if isinstance(content, list) else [content]
        items = [one if isinstance(one, dict) else {"choices": [one]} for one in items]
        chosen = [label for one in items for label in one.get("choices", [])]
        marked = [label for one in items for key in one if key.endswith("labels") for label in one[key]]
        boxes = tuple(sized_box(one["x"], one["y"], one["width"], one["height"]) for one in items if "height" in one)
    except ValueError, LookupError, TypeError:
        return [text], None
    return sorted(set(map(str, chosen or marked))), Boxes(boxes, (100, 100)) if boxes else None
