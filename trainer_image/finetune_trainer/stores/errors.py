"""The ways in which a remote store fails. Each store maps its client's typed errors onto these."""

import re
import ssl
from collections.abc import Iterator
from http import HTTPStatus

from finetune_api.reasons import gist

# Clients quote the request in their errors, and a URL's user or query may be a credential.
_CREDENTIAL = re.compile(r"(?<=//)[^/\s]*@|\?\S+")


class StoreError(Exception):
    def __init__(self, cause: object) -> None:
        super().__init__(gist(_CREDENTIAL.sub("", str(cause)), 300))


class RefusedError(StoreError):
    """The credentials are missing, wrong or not enough."""


class AbsentError(StoreError):
    """The file or its bucket is not there."""


class FullError(StoreError):
    """The store's disk or quota is used up."""


class UntrustedError(StoreError):
    """The store's certificate does not verify."""


class UnreachableError(StoreError):
    """No whole answer came, so a write may have landed or not."""


class FailingError(StoreError):
    """The store answered with another error, which may pass."""


def error_for_status(status: int, detail: object = "") -> StoreError:
    kinds: dict[int, type[StoreError]] = {
        HTTPStatus.UNAUTHORIZED: RefusedError,
        HTTPStatus.FORBIDDEN: RefusedError,
        HTTPStatus.NOT_FOUND: AbsentError,
        HTTPStatus.INSUFFICIENT_STORAGE: FullError,
    }
    return kinds.get(status, FailingError)(f"{status} {detail}")


def error_for_connection(error: BaseException) -> StoreError:
    """Each client wraps the socket's error in several of its own, and the innermost says it best."""
    *_, innermost = chain = list(causes(error))
    if untrusted := [each for each in chain if isinstance(each, ssl.SSLCertVerificationError)]:
        return UntrustedError(untrusted[0])
    return UnreachableError(f"{type(innermost).__name__}: {innermost}")


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, then what led to it."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
