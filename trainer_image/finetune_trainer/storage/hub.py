"""The Hugging Face Hub: downloads, the right to push, and its errors in the user's terms."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx2
from huggingface_hub import HfApi, errors, get_token, hf_hub_download
from huggingface_hub.utils.tqdm import tqdm

from finetune_api.reasons import JobError, Reason
from finetune_trainer.storage import activity
from finetune_trainer.storage.transfers import in_parallel


def download_from_hub(kind: str, repository: str, commit: str, sizes: dict[str, int], cache: Path | None) -> Path:
    """Returns the commit's folder in the Hub's cache, which has locks and retries of its own."""
    roots = set()

    def download(name: str) -> None:
        class Bar(tqdm):
            moved = 0

            def update(self, count: Any = 1) -> None:
                self.moved += int(count or 0)
                meter.update(name, min(self.moved, sizes[name] or self.moved))

        path = hf_hub_download(repository, name, repo_type=kind, revision=commit, cache_dir=cache, tqdm_class=Bar)
        roots.add(Path(path.removesuffix(name)))

    with activity.metered(f"fetching {kind}", sum(sizes.values())) as meter:
        in_parallel(download, sizes)
    return roots.pop()


def check_push_access(repository: str) -> None:
    """As far as the Hub tells without a write."""
    cure = "Set secrets.huggingFace to a Secret with a token that may write."
    if not get_token():
        raise JobError(Reason.ACCESS_DENIED, f"output.hub.repo: pushing to {repository} needs a token. {cure}")
    with hub_errors("output.hub.repo", repository, "main", Reason.ACCESS_DENIED):
        identity = HfApi().whoami()
    if identity.get("auth", {}).get("accessToken", {}).get("role") == "read":
        raise JobError(Reason.ACCESS_DENIED, f"output.hub.repo: the token may only read. {cure}")


@contextmanager
def hub_errors(field: str, uri: str, revision: str, not_found: Reason) -> Iterator[None]:
    try:
        yield
    except JobError:
        raise
    except Exception as error:
        # huggingface_hub and datasets wrap the Hub's answer in errors of their own.
        cause: BaseException | None = error
        while cause:
            if translated := _translate(cause, f"{field}: {uri}", revision, not_found):
                raise translated from error
            cause = cause.__cause__ or cause.__context__
        raise


def _translate(error: BaseException, subject: str, revision: str, not_found: Reason) -> JobError | None:
    if get_token():
        cure = "Give the token in secrets.huggingFace access to it."
    else:
        cure = "Set secrets.huggingFace to a Secret with a token that has access."
    if isinstance(error, errors.GatedRepoError):
        return JobError(Reason.ACCESS_DENIED, f"{subject} is gated. Accept its terms on the Hub. {cure}")
    if isinstance(error, errors.RepositoryNotFoundError):
        return JobError(not_found, f"{subject} is not on the Hub; check its name. Or it is private. {cure}")
    if isinstance(error, errors.RevisionNotFoundError):
        return JobError(not_found, f"{subject} has no revision {revision}. Name a branch, a tag or a commit of it.")
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return JobError(not_found, f"{subject} names a file that the repository does not have. Check its path.")
    if isinstance(error, errors.HfHubHTTPError):
        code = error.response.status_code
        if code in (401, 403):
            return JobError(Reason.ACCESS_DENIED, f"{subject}: the Hub refused access ({code}). {cure}")
        if code == 404:
            return JobError(not_found, f"{subject} is not on the Hub; check its name.")
        return JobError(Reason.HUB_UNAVAILABLE, f"{subject}: the Hub answered {code}. Try again later.")
    if isinstance(error, httpx2.TransportError | errors.OfflineModeIsEnabled):
        return JobError(
            Reason.HUB_UNAVAILABLE,
            f"{subject}: the Hub cannot be reached ({error}). Give the pods a route or a proxy, set the chart's "
            "hubEndpoint to a mirror, or put the files on a claim.",
        )
    return None
