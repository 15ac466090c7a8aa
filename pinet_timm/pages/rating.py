"""Serves the rating page on loopback."""

import logging
import secrets
import socket
import threading
from collections.abc import Callable, Iterator
from typing import Any

from flask import Flask, abort, request
from torch import Tensor
from werkzeug.serving import make_server

from pinet_timm.errors import PinetError
from pinet_timm.explanation.previews import preview
from pinet_timm.geometry import Geometry
from pinet_timm.pages import rendering
from pinet_timm.pages.pictures import data_url, spot
from pinet_timm.prototypes.highlights import highlight
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.refinement.ratings import RUBRIC, Rating, RatingsFile
from pinet_timm.refinement.selection import Pair

logger = logging.getLogger(__name__)

_HOST = "127.0.0.1"
_SHOWN = 720


class RatingQueue:
    """The pictures that one rater is still to see. The file is the only record of what is done."""

    def __init__(self, file: RatingsFile, pairs: Iterator[Pair], rater: str, count: int, scanner: Scanner) -> None:
        self.file, self.rater, self.count, self.scanner = file, rater, count, scanner
        self._pairs, self._drawn, self._skipped = pairs, list[Pair](), set[int]()

    def _current(self) -> tuple[int, int | None]:
        """How many are rated, and the place in the queue of the pair to show."""
        done = {(rating.photo, rating.prototype) for rating in self.file.read() if rating.rater == self.rater}
        place = 0
        while len(done) < self.count:
            if place == len(self._drawn):
                if (pair := next(self._pairs, None)) is None:
                    break
                self._drawn.append(pair)
            if place not in self._skipped and (self._drawn[place].photo, self._drawn[place].prototype) not in done:
                return len(done), place
            place += 1
        return len(done), None

    def act(self, action: Any, place: Any, rating: Any) -> dict[str, Any]:
        """Apply "rate", "skip" or "undo", and return what to show. An answer to a stale picture changes nothing."""
        current = self._current()[1]
        if action == "undo":
            self.file.take_back(self.rater)
        elif current is not None and place == current:
            if action == "skip":
                self._skipped.add(current)
            elif action == "rate":
                pair = self._drawn[current]
                self.file.add([Rating(pair.photo, pair.prototype, rating, self.rater)])
        done, current = self._current()
        state: dict[str, Any] = {"done": done, "count": self.count, "place": current}
        if current is not None:
            pair = self._drawn[current]
            image = preview(self.scanner.loader.view(pair.photo, _SHOWN).image, _SHOWN**2)
            state |= {
                "label": pair.photo.label,
                "prototype": pair.prototype,
                "picture": {"url": data_url(image), "aspect": image.width / image.height},
                "marks": _highlighted(self.scanner.model.geometry, pair.map),
            }
        return state


def _highlighted(geometry: Geometry, similarity: Tensor) -> dict[str, Any]:
    """Only the map's top 5% glows, since that is the region which the reward model takes a rating to be about."""
    marks = spot(geometry, geometry.peaks(similarity[None])[0], highlight(similarity[None])[0])
    return {name: marks[name] for name in ("peak", "map")}


def create_app(queue: RatingQueue) -> Flask:
    app, token, lock = Flask(__name__, static_folder=None), secrets.token_urlsafe(), threading.Lock()
    # A page elsewhere that points its own name at this machine is refused by its Host header.
    app.config.update(TRUSTED_HOSTS=[_HOST, "localhost"], MAX_CONTENT_LENGTH=1024)

    @app.get("/")
    def page() -> Any:
        data = {"token": token, "rubric": [[rating, *meaning] for rating, meaning in RUBRIC.items()]}
        return rendering.render("rate", "Rate prototypes", data), {
            "X-Frame-Options": "DENY",
            "Cache-Control": "no-store",
        }

    @app.post("/act")
    def act() -> Any:
        if not secrets.compare_digest(request.headers.get("X-Token", "").encode(), token.encode()):
            abort(403)
        body = request.get_json()
        if not isinstance(body, dict) or (
            body.get("action") == "rate" and str(body.get("rating")) not in map(str, RUBRIC)
        ):
            abort(400)
        with lock:
            try:
                return queue.act(body.get("action"), body.get("place"), body.get("rating"))
            except (PinetError, OSError) as error:
                return {"error": str(error)}

    return app


def serve(queue: RatingQueue, port: int, announce: Callable[[str], None]) -> None:
    """Serve the page until interrupted. `announce` is given its address."""
    with socket.create_server((_HOST, port)) as listener:
        logging.getLogger("werkzeug").setLevel(logging.WARNING)
        server = make_server(_HOST, port, create_app(queue), threaded=True, fd=listener.fileno())
        logger.info("Open this address. Each rating is saved at once; press Ctrl-C to stop.")
        announce(f"http://{_HOST}:{listener.getsockname()[1]}/")
        server.serve_forever()
