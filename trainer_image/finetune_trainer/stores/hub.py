"""The Hugging Face Hub: downloads, and its errors in the user's terms."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import httpx2
from huggingface_hub import constants, errors, get_token, hf_hub_download
from huggingface_hub.utils.tqdm import tqdm

from finetune_api.reasons import JobError, Reason
from finetune_trainer.patches.storage_clients import turn_off_xet
from finetune_trainer.runtime import activity
from finetune_trainer.stores.errors import causes
from finetune_trainer.stores.hub_rate_limit import RateLimitError, wait_out_rate_limits
from finetune_trainer.stores.transfers import in_parallel

logger = logging.getLogger(__name__)

T = TypeVar("T")
# hf_xet has no error types of its own, so these are its words.
_XET_FAILURE = re.compile("CAS (Client|service) Error|Request middleware error|^Network error: ", re.IGNORECASE)
_STORAGE_HOSTS = "The Hub keeps large files on other hosts, below hf.co, such as cas-server.xethub.hf.co."
_ROUTE_CURE = "Give the pods a route or a proxy, set the chart's hubEndpoint to a mirror, or put the files on a claim."

wait_out_rate_limits()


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
        falling_back_from_xet(lambda: in_parallel(download, sizes))
    return roots.pop()


def falling_back_from_xet(transfer: Callable[[], T]) -> T:
    """Repeats a transfer over plain HTTPS if Xet fails, whose hosts firewalls and proxies often do not let through."""
    try:
        return transfer()
    except (RuntimeError, OSError) as error:
        if not _is_from_xet(error):
            raise
    logger.warning("The Hub's Xet storage cannot be reached, so files go over plain HTTPS, which is slower.")
    turn_off_xet()
    return transfer()


@contextmanager
def hub_errors(field: str, uri: str, revision: str, not_found: Reason) -> Iterator[None]:
    try:
        yield
    except JobError:
        raise
    except Exception as error:
        # huggingface_hub and datasets wrap the Hub's answer in errors of their own.
        for cause in causes(error):
            if translated := _translate(cause, f"{field}: {uri}", revision, not_found):
                raise translated from error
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
    return _unavailable(error, subject)


def _unavailable(error: BaseException, subject: str) -> JobError | None:
    if isinstance(error, RateLimitError):
        cure = "Share the files through cache" if get_token() else "Set secrets.huggingFace, for a limit of your own"
        finding = f"the Hub's rate limit is reached, and {error}. {cure}, or try again later."
    elif _is_from_xet(error):
        finding = f"the Hub's Xet storage cannot be reached. {_STORAGE_HOSTS} {_ROUTE_CURE}"
    elif isinstance(error, httpx2.TransportError) and (host := _other_host(error)):
        finding = f"{host} cannot be reached ({error}). {_STORAGE_HOSTS} {_ROUTE_CURE}"
    elif isinstance(error, httpx2.TransportError | errors.OfflineModeIsEnabled):
        finding = f"the Hub cannot be reached ({error}). {_ROUTE_CURE}"
    else:
        return None
    return JobError(Reason.HUB_UNAVAILABLE, f"{subject}: {finding}")


def _is_from_xet(error: BaseException) -> bool:
    return isinstance(error, RuntimeError | OSError) and bool(_XET_FAILURE.search(str(error)))


def _other_host(error: httpx2.TransportError) -> str | None:
    """The host of the failed request, unless that is the Hub's own."""
    with suppress(RuntimeError):  # the error has no request
        if (host := error.request.url.host) != httpx2.URL(constants.ENDPOINT).host:
            return host
    return None
