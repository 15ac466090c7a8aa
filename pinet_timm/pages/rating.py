"""Serves the rating page on loopback."""

import logging
import secrets
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from flask import Flask, abort, request
from werkzeug.serving import make_server

from pinet_timm.errors import PinetError
from pinet_timm.explanation.previews import preview
from pinet_timm.pages import rendering
from pinet_timm.pages.pictures import data_url, spot
from pinet_timm.prototypes.highlights import highlight
from pinet_timm.prototypes.scan import Scanner
from pinet_timm.refinement.queue import RatingQueue
from pinet_timm.refinement.ratings import RUBRIC, Question
from pinet_timm.runtime import seed_from

logger = logging.getLogger(__name__)

_HOST = "127.0.0.1"
_PORTS = range(20000, 32000)  # below those that systems hand out by themselves
_SHOWN = 720


def respond(queue: RatingQueue, message: dict[str, Any]) -> dict[str, Any]:
    """Apply the `action` "rate", "skip" or "undo" of a message from the page, and return what its `tab` is to show.

    An answer names its own highlight, as `question`, so it holds whatever other tabs or a restart did meanwhile. The
    reply's `saved` is true once the action is on disk, even if there is then an `error` with the next picture.
    """
    action, asked = message.get("action"), message.get("question")
    question = queue.file.question(asked) if isinstance(asked, dict) else None
    state: dict[str, Any] = {"saved": False}
    try:
        if action == "undo":
            question = queue.file.take_back(queue.rater)
            state["note"] = "Taken back. Here is that picture again." if question else "There is nothing to take back."
        elif action in ("rate", "skip"):
            if question is None:
                raise PinetError("The model has no such photo and prototype. Reload this page.")
            queue.rate(question, int(message["rating"])) if action == "rate" else queue.skip(question)
            question = None
        state["saved"] = True
        question = queue.next_for(str(message.get("tab")), question)
        state |= {"done": len(queue.answers()), "count": queue.count, "question": None}
        if question:
            state["question"] = {"image": question[0].name, "prototype": question[1]}
            state |= _view(queue.scanner, question)
    except (PinetError, OSError) as error:
        state["error"] = str(error)
    return state


@torch.no_grad()
def _view(scanner: Scanner, question: Question) -> dict[str, Any]:
    """Only the map's top 5% glows, since that is the region which the reward model takes a rating to be about."""
    model, (photo, prototype) = scanner.model, question
    image = preview(scanner.loader.view(photo, _SHOWN).image, _SHOWN**2)
    _, z = next(scanner.features([photo]))
    similarity = model.compare(z, torch.tensor([prototype]))[0].cpu()
    marks = spot(model.geometry, model.geometry.peaks(similarity)[0], highlight(similarity)[0])
    return {
        "label": photo.label,
        "name": model.prototype_names[prototype],
        "picture": {"url": data_url(image), "aspect": image.width / image.height},
        "marks": {name: marks[name] for name in ("peak", "map")},
    }


def _identity(queue: RatingQueue) -> int:
    """The same whenever the same rater goes on with the same file and model."""
    return seed_from(str(queue.file.path.resolve()), queue.rater, queue.file.key)


def create_app(queue: RatingQueue) -> Flask:
    app, token, identity = Flask(__name__, static_folder=None), secrets.token_urlsafe(), str(_identity(queue))
    acting, checking = threading.Lock(), threading.Lock()  # a check takes seconds, and must not hold up the rater
    # A page elsewhere that points its own name at this machine is refused by its Host header.
    app.config.update(TRUSTED_HOSTS=[_HOST, "localhost"], MAX_CONTENT_LENGTH=8192)

    @app.before_request
    def require_token() -> None:
        given = request.headers.get("X-Token", "").encode()
        if request.method == "POST" and not secrets.compare_digest(given, token.encode()):
            abort(403)

    @app.after_request
    def keep_private(response: Any) -> Any:
        response.headers.update({"X-Frame-Options": "DENY", "Cache-Control": "no-store"})
        return response

    @app.get("/")
    def page() -> Any:
        rubric = [[rating, *meaning] for rating, meaning in RUBRIC.items()]
        data = {"identity": identity, "rater": queue.rater, "file": queue.file.path.name, "rubric": rubric}
        return rendering.render("rate", "Rate prototypes", data)

    @app.get("/session")
    def session() -> Any:
        """Only this server's own page can read it. By it, an open tab outlives a restart."""
        return {"token": token, "identity": identity}

    @app.post("/act")
    def act() -> Any:
        body = request.get_json()
        if not isinstance(body, dict) or (
            body.get("action") == "rate" and str(body.get("rating")) not in map(str, RUBRIC)
        ):
            abort(400)
        with acting:
            return respond(queue, body)

    @app.post("/check")
    def check() -> Any:
        try:
            with checking:
                found = queue.check()
        except (PinetError, OSError) as error:
            return {"verdict": f"The ratings could not be checked: {error}", "passed": False}
        return {"verdict": found.verdict(), "passed": found.passed}

    return app


def _listen(port: int, identity: int) -> socket.socket:
    """Unless a port is given, the same rater and file get the same one each time, or the next that is free."""
    for step in range(0 if port else 20):
        with suppress(OSError):
            return socket.create_server((_HOST, _PORTS[(identity + step) % len(_PORTS)]))
    return socket.create_server((_HOST, port))


def serve(queue: RatingQueue, port: int, announce: Callable[[str], None]) -> None:
    """Serve the page until interrupted. `announce` is given its address."""
    with _listen(port, _identity(queue)) as listener:
        logging.getLogger("werkzeug").setLevel(logging.WARNING)
        server = make_server(_HOST, port, create_app(queue), threaded=True, fd=listener.fileno())
        logger.info("Open this address. Each rating is saved at once; press Ctrl-C to stop.")
        announce(f"http://{_HOST}:{listener.getsockname()[1]}/")
        server.serve_forever()
