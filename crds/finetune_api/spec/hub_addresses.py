"""The hf:// URI for what people paste from the Hub: a page's address, or a bare name."""

import re
from urllib.parse import unquote

from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec

_NAME = r"\w[-\w.]*/\w[-\w.]*"
_PAGE = re.compile(
    rf"(?:(?:https?|hf)://)?(?:www\.)?(?:huggingface|hf)\.co/(?:datasets/)?(?P<name>{_NAME})"
    r"(?:/(?:tree|blob)/(?P<revision>[^/?#]+)/?(?P<path>[^?#]*)|/viewer(?:/[^?#]*)?|/)?(?:[?#].*)?"
)


def hub_hint(text: str) -> str:
    """A sentence that offers the URI, or nothing."""
    if re.fullmatch(_NAME, text):
        return f" If it is on the Hub, write hf://{text}; if it is a path, ./{text}."
    if not (page := _PAGE.fullmatch(text)):
        return ""
    is_file = page["path"] and ".co/datasets/" in text
    uri = f"hf://datasets/{page['name']}/{unquote(page['path'])}" if is_file else f"hf://{page['name']}"
    revision = f", with revision: {unquote(page['revision'])}" if page["revision"] not in (None, "main") else ""
    return f" Write {uri}{revision}."


def check_hub_addresses(spec: JobSpec) -> None:
    """An address with /resolve/ in it gives the file itself, and so may stay."""
    for field, uri in spec.uris().items():
        address = f"https://{uri.container}/{uri.path}"
        if uri.scheme == "https" and (hint := hub_hint(address)):
            raise JobError(Reason.INVALID_SPEC, f"{field}: {address.partition('?')[0]} is a web page of the Hub.{hint}")
