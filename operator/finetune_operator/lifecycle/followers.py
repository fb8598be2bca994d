"""A server that follows a job, read from the API server's JSON, and the patch that points it to a run."""

import json
import re
from dataclasses import dataclass

from finetune_api.base import Json
from finetune_api.protocol import labels
from finetune_api.spec.uris import ResultKind, parse_uri
from finetune_api.status.serving import PublishedRun

INFERENCE_SERVICE = "InferenceService"
KINDS = ("Deployment", "StatefulSet", INFERENCE_SERVICE)
_ANNOTATIONS = (labels.RUN, labels.MODEL_URI, labels.MODEL_PATH, labels.EXPORT_PATH)
_STORAGE_URI = "storageUri"


class CannotFollowError(Exception):
    """The follower has no way to load the run. The message names the cure."""


@dataclass(frozen=True, slots=True)
class Follower:
    kind: str
    name: str
    version: str
    values: dict[str, str | None]  # of the fields that the operator sets. Empty for a service that has none of them
    has_rolled_out: bool
    problem: str | None = None  # what its own controller says
    refusal: str | None = None  # the API server's answer to the last patch
    reads: frozenset[str] = frozenset()  # the annotations that its pods take through the downward API

    @property
    def run(self) -> str | None:
        if self.kind != INFERENCE_SERVICE:
            return self.values[labels.RUN]
        named = re.search(r"/([^/]+)/model/?$", self.values.get(_STORAGE_URI) or "")
        return named[1] if named else None

    def values_for(self, published: PublishedRun) -> dict[str, str | None]:
        if self.kind == INFERENCE_SERVICE:
            return {_STORAGE_URI: self._storage_uri(published.served_uri)}
        paths = map(_path_in_a_claim, (published.served_uri, published.export_uri))
        values = dict(zip(_ANNOTATIONS, (published.run, published.served_uri, *paths), strict=True))
        if missing := sorted(name for name in self.reads if values[name] is None):
            cure = "Make output.uri a claim" if values[labels.MODEL_PATH] is None else "Set output.exports"
            raise CannotFollowError(f"Its pods read {missing[0]}, which this run has no value for. {cure}.")
        return values

    def patch(self, values: dict[str, str | None]) -> Json:
        """The version makes it fail if the follower has changed meanwhile, since it may have lost its label."""
        if self.kind == INFERENCE_SERVICE:
            spec: Json = {"predictor": {"model": values}}
        else:
            spec = {"template": {"metadata": {"annotations": values}}}
        return {"metadata": {"resourceVersion": self.version}, "spec": spec}

    def _storage_uri(self, uri: str) -> str:
        if not self.values:
            raise CannotFollowError("It has no spec.predictor.model, whose storageUri would name the run. Add one.")
        if ResultKind.of(uri) != ResultKind.MODEL:
            raise CannotFollowError("KServe loads a whole model, and the job made an adapter. Set output.merge.")
        scheme, _, rest = uri.partition("://")
        if scheme == "pvc":
            return uri
        if scheme in ("s3", "gs"):
            return f"{uri}/"  # KServe would take every key that begins with it
        account = re.match(r"https://[^/]+\.blob\.core\.windows\.net", self.values[_STORAGE_URI] or "")
        if scheme == "az" and account:
            return f"{account[0]}/{rest}/"
        if scheme == "az":
            cure = "Begin its storageUri with https://<account>.blob.core.windows.net/."
            raise CannotFollowError(f"output.uri does not name the storage account. {cure}")
        raise CannotFollowError(f"KServe cannot read {uri}. Make output.uri a claim or a bucket.")


def _path_in_a_claim(uri: str | None) -> str | None:
    return parse_uri(uri).path if uri and parse_uri(uri).scheme == "pvc" else None


def read_follower(kind: str, body: Json) -> Follower:
    metadata, spec, status = body["metadata"], body.get("spec") or {}, body.get("status") or {}
    conditions = {each.get("type"): each for each in status.get("conditions") or []}
    is_current = status.get("observedGeneration") == metadata.get("generation")
    if kind == INFERENCE_SERVICE:
        model, loading = (spec.get("predictor") or {}).get("model"), status.get("modelStatus") or {}
        values = {} if model is None else {_STORAGE_URI: model.get(_STORAGE_URI)}
        is_loaded = loading.get("transitionStatus", "UpToDate") == "UpToDate"
        is_done = is_loaded and conditions.get("Ready", {}).get("status") == "True"
        problem = None if is_done else (loading.get("lastFailureInfo") or {}).get("message")
    else:
        annotations = spec["template"].get("metadata", {}).get("annotations") or {}
        values = {name: annotations.get(name) for name in _ANNOTATIONS}
        counts = ("replicas", "updatedReplicas", "availableReplicas")
        is_done = all(status.get(each, 0) == spec.get("replicas", 1) for each in counts)
        progress = conditions.get("Progressing", {})
        problem = progress.get("message") if progress.get("status") == "False" else None
    return Follower(
        kind,
        metadata["name"],
        metadata["resourceVersion"],
        values,
        is_current and is_done,
        problem if is_current else None,
        reads=frozenset(name for name in _ANNOTATIONS if f"metadata.annotations['{name}']" in json.dumps(spec)),
    )
