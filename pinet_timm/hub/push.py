"""Publishes a model to the Hugging Face Hub."""

import tempfile
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from huggingface_hub.utils import httpx

from pinet_timm.errors import PinetError
from pinet_timm.runs.patches import FOLDER, Patches
from pinet_timm.runs.store import ModelLike, load_model, write_shareable


def push(model: ModelLike, repo_id: str, *, public: bool = False, with_patches: bool = False) -> str:
    """Upload weights, config and card in one commit, and return the repo's address.

    Args:
        public: the repo is private otherwise, and a repo that is public already is then refused.
        with_patches: also upload the training photos that prototypes came from, without their file names.
    """
    if repo_id.count("/") != 1:
        raise PinetError(f"A repo is named ORG/NAME, not {repo_id!r}.")
    require_token()
    model = load_model(model)
    patches = Patches.of(model) if with_patches else None
    if with_patches and patches is None:
        raise PinetError("This model has no source patches. Push it without --with-patches.")

    # The files are written anew, so nothing else that lies in the run folder can go along.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_shareable(model, folder, repo_id)
        if patches:
            patches.anonymous().save(model, folder)
        files = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}
        try:
            return _upload(files, repo_id, public)
        except HFValidationError as error:
            raise PinetError(str(error)) from error
        except HfHubHTTPError as error:
            status = error.response.status_code
            advice = "Check that your token may write there." if status in (401, 403) else "Try again later."
            raise PinetError(f"The Hub refused {repo_id} ({status}: {error.server_message}). {advice}") from error
        except (httpx.TransportError, RuntimeError) as error:
            raise PinetError(f"The upload broke off ({error}). No files were changed, so push again.") from error


def require_token() -> None:
    if not get_token():
        raise PinetError("No Hugging Face token. Run `hf auth login`, or set HF_TOKEN to one that may write.")


def _upload(files: dict[str, Path], repo_id: str, public: bool) -> str:
    api = HfApi()
    url = api.create_repo(repo_id, private=not public, exist_ok=True)
    info = api.model_info(repo_id)
    if not info.private and not public:
        raise PinetError(f"{repo_id} exists and is public. Pass --public to push to it, or choose another name.")
    earlier = {file.rfilename for file in info.siblings or [] if file.rfilename.startswith(f"{FOLDER}/")}
    if earlier and public and info.private and not any(name.startswith(f"{FOLDER}/") for name in files):
        raise PinetError(
            f"{repo_id} holds training patches, and its history would show them once it is public. "
            "Push to a new repo, or pass --with-patches."
        )
    operations: list[CommitOperationAdd | CommitOperationDelete] = [CommitOperationAdd(*file) for file in files.items()]
    operations += [CommitOperationDelete(name) for name in sorted(earlier - files.keys())]
    api.create_commit(repo_id, operations, commit_message="Upload with pinet_timm")
    if public and info.private:
        api.update_repo_settings(repo_id, private=False)
    return str(url)
