"""The Hugging Face Hub's errors, in the user's terms."""

from collections.abc import Iterator
from contextlib import contextmanager

import httpx2
from huggingface_hub import errors, get_token

from finetune_api.reasons import JobError, Reason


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
