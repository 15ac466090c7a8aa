"""Publishes a model to the Hugging Face Hub."""

import logging
import tempfile
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError

from pinet_timm.connection import hub_answers
from pinet_timm.errors import PinetError
from pinet_timm.runs.patches import FOLDER, INDEX, PICTURE, Patches
from pinet_timm.runs.saving import card_notes, write_shareable
from pinet_timm.runs.store import ModelLike, load_model

logger = logging.getLogger(__name__)


def push(model: ModelLike, repo_id: str, *, public: bool = False, with_patches: bool = False) -> str:
    """Upload weights, config and card in one commit, and return the repo's address.

    Args:
        public: the repo is private otherwise, and a repo that is public already is then refused.
        with_patches: also upload the training photos that prototypes came from, without their file names.
    """
    if repo_id.count("/") != 1:
        raise PinetError(f"A repo is named ORG/NAME, not {repo_id!r}.")
    require_token()
    if not hub_answers():
        raise PinetError("The Hub does not answer. Check your connection to huggingface.co, and push again.")
    model = load_model(model)
    patches = Patches.of(model) if with_patches and model.verified_record().projected else None
    if with_patches and patches is None:
        raise PinetError("This model has no source patches. Push it without --with-patches.")

    # The files are written anew, so nothing else that lies in the run folder can go along.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_shareable(model, folder, card_notes(model), repo_id)
        if patches:
            patches.anonymous().save(model, folder)
        files = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}
        try:
            return _upload(files, repo_id, public)
        except PinetError:
            raise
        except HfHubHTTPError as error:
            status = error.response.status_code
            advice = "Check that your token may write there." if status in (401, 403) else "Try again later."
            raise PinetError(f"The Hub refused {repo_id} ({status}: {error.server_message}). {advice}") from error
        except ValueError as error:  # the client's word for a bad repo name, or for a card that the Hub rejects
            raise PinetError(f"The Hub does not take this name or card: {error}") from error
        except Exception as error:  # the client's network errors differ between its versions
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
    if public and info.private and _has_held_other_patches(api, repo_id, files.get(INDEX)):
        raise PinetError(
            f"{repo_id} has held training patches that this push does not publish, and its history would show them "
            "once it is public. Push to a new repo."
        )
    earlier = {file.rfilename for file in info.siblings or []}
    outdated = sorted(name for name in earlier - files.keys() if name == INDEX or PICTURE.fullmatch(name))
    operations: list[CommitOperationAdd | CommitOperationDelete] = [CommitOperationAdd(*file) for file in files.items()]
    api.create_commit(
        repo_id, [*operations, *map(CommitOperationDelete, outdated)], commit_message="Upload with pinet_timm"
    )
    if outdated and not info.private:
        logger.warning("The public history of %s still shows the patches that were pushed earlier.", repo_id)
    if public and info.private:
        api.update_repo_settings(repo_id, private=False)
    return str(url)


def _has_held_other_patches(api: HfApi, repo_id: str, index: Path | None) -> bool:
    """Whether any commit of any branch, tag or pull request has patches, other than those that `index` lists."""
    refs = api.list_repo_refs(repo_id, include_pull_requests=True)
    heads = {ref.target_commit for ref in (*refs.branches, *refs.tags, *(refs.pull_requests or []))}
    for commit in {one.commit_id for head in heads for one in api.list_repo_commits(repo_id, revision=head)}:
        names = api.list_repo_files(repo_id, revision=commit)
        if any(name.startswith(f"{FOLDER}/") for name in names):
            if index is None or INDEX not in names:
                return True
            if Path(api.hf_hub_download(repo_id, INDEX, revision=commit)).read_bytes() != index.read_bytes():
                return True
    return False
