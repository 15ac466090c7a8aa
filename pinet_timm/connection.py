"""Finds out quickly whether the Hub answers, and words its errors for users."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from huggingface_hub import constants, get_session
from huggingface_hub.errors import EntryNotFoundError, GatedRepoError, HfHubHTTPError, LocalEntryNotFoundError

from pinet_timm.errors import PinetError

_PATIENCE, _MEMORY = 3.0, 20.0  # seconds
_LONGEST_TIMEOUT = 86_400  # the client overflows on one of weeks, which is how people say "never"
_last_asked, _answered = -float("inf"), threading.Event()


def hub_answers() -> bool:
    """Whether the Hub replies within a few seconds. Its client alone would keep trying for about a minute."""
    global _last_asked, _answered
    if constants.HF_HUB_OFFLINE:
        return False

    def ask(answered: threading.Event) -> None:
        with suppress(Exception):  # the client's network errors differ between its versions
            get_session().head(constants.ENDPOINT, timeout=_MEMORY, follow_redirects=False)
            answered.set()

    if time.monotonic() - _last_asked > _MEMORY:
        _answered = threading.Event()
        # It asks in a thread, because no timeout covers the look-up of a host's name.
        thread = threading.Thread(target=ask, args=(_answered,), daemon=True)
        thread.start()
        thread.join(_PATIENCE)
        _last_asked = time.monotonic()
    return _answered.is_set()


@contextmanager
def downloading(name: str, or_folder: bool = False) -> Iterator[None]:
    """Within the block, downloads use the cache alone if the Hub does not answer, and fail with a PinetError.

    Args:
        or_folder: whether the user may have meant a folder, which is then the likelier mistake.
    """
    before = constants.HF_HUB_OFFLINE, constants.HF_HUB_ETAG_TIMEOUT
    constants.HF_HUB_OFFLINE, constants.HF_HUB_ETAG_TIMEOUT = not hub_answers(), min(before[1], _LONGEST_TIMEOUT)
    try:
        yield
    except LocalEntryNotFoundError as error:
        cause = f"There is no folder {name}, nor could it be downloaded" if or_folder else f"Could not download {name}"
        raise PinetError(f"{cause}. Check your connection to huggingface.co, and try again.") from error
    except GatedRepoError as error:
        raise PinetError(f"{name} is gated. Ask for access on its Hub page, and run `hf auth login`.") from error
    except (HfHubHTTPError, EntryNotFoundError) as error:
        raise PinetError(
            f"Found neither a folder nor a Hub model {name}. Check the name; for a private model, run `hf auth login`."
        ) from error
    finally:
        constants.HF_HUB_OFFLINE, constants.HF_HUB_ETAG_TIMEOUT = before
