"""From a URI to its store, and to a place on this machine."""

import importlib
from functools import partial
from pathlib import Path
from typing import cast

from finetune_api.identity import digest
from finetune_api.protocol.job_file import Workspace
from finetune_api.reasons import did_you_mean
from finetune_api.spec.uris import parse_uri
from finetune_trainer.stores.base import Store
from finetune_trainer.stores.local import LocalStore
from finetune_trainer.stores.retrying import RetryingStore

# An attempt that gave up would lose steps. Before one begins, a wrong endpoint should show soon.
TRAINING_PATIENCE_SECONDS = 600
OTHER_PATIENCE_SECONDS = 30
_RETRIES_OF_A_REQUEST = 2


def open_store(workspace: Workspace, field: str, text: str, patience_seconds: float | None = None) -> Store:
    """The store whose root is the URI `text`. Its errors name the spec's `field`."""
    if parse_uri(text).is_mounted:
        return LocalStore(local_path(workspace, text), field)
    if patience_seconds is None:
        patience_seconds = TRAINING_PATIENCE_SECONDS if workspace.is_training else OTHER_PATIENCE_SECONDS
    retries = _RETRIES_OF_A_REQUEST if patience_seconds else 0
    return cast(Store, RetryingStore(partial(connect, text, retries), field, text, patience_seconds))


def connect(text: str, retries: int = _RETRIES_OF_A_REQUEST) -> Store:
    """A remote URI's store. Its client is imported late, since each takes a while to load."""
    uri = parse_uri(text)
    if uri.store:
        store: Store = importlib.import_module(f"{__package__}.{uri.store.module}").STORE(uri, retries)
        return store
    from finetune_trainer.stores.https import HttpsStore

    return HttpsStore(text)


def local_path(workspace: Workspace, text: str) -> Path:
    """Where a claim's or a ConfigMap's URI, or a path, is on this machine."""
    uri = parse_uri(text)
    roots = {"pvc": Path(workspace.claims_dir), "configmap": Path(workspace.config_maps_dir)}
    if uri.scheme in roots:
        return roots[uri.scheme] / uri.container / uri.path
    return Path(uri.path).absolute()


def download_folder(workspace: Workspace, *identity: object) -> Path:
    """Where a download is kept, in the cache if there is one. `identity` must change when the content does."""
    root = local_path(workspace, workspace.cache_uri) if workspace.cache_uri else Path(workspace.scratch_dir)
    return root / "files" / (digest(identity) + digest([identity]))


def hub_cache(workspace: Workspace, library: str = "hub") -> Path | None:
    """Where a Hugging Face library keeps its downloads. None is its own default, under HF_HOME."""
    return local_path(workspace, workspace.cache_uri) / library if workspace.cache_uri else None


def describe_absence(workspace: Workspace, field: str, text: str) -> str:
    """A sentence on what is there in place of a URI that names nothing, or "" if that cannot be told."""
    parent, _, name = text.rstrip("/").rpartition("/")
    for _ in range(3):
        try:
            names = [
                each for each in open_store(workspace, field, f"{parent}/", 0).entries("") if not each.startswith(".")
            ]
        except Exception:  # it was the root, or may not be listed
            return ""
        if names and name not in names:
            return did_you_mean(name, names[:1000]) or f" In place of {name} there is: {', '.join(names[:8])}."
        parent, _, name = parent.rpartition("/")
    return ""
