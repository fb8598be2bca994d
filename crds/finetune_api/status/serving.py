"""What the status says of the published run, and of the servers that follow it."""

from pydantic import Field

from finetune_api.base import Document
from finetune_api.spec.uris import ResultKind, join_uri

MAX_FOLLOWERS = 32


class PublishedRun(Document):
    """A run that has passed its gate, and whose publishing is done."""

    run: str
    """The run folder's name."""
    uri: str
    """The tuned model's or the adapter's folder."""
    also_merged: bool | None = None
    """Whether model/ beside that adapter has it merged, because servers cannot load it."""
    export_uri: str | None = None
    """The folder of the first of output.exports."""
    time: str
    """When the job came to this run."""

    @property
    def served_uri(self) -> str:
        return join_uri(self.uri.rpartition("/")[0], ResultKind.MODEL) if self.also_merged else self.uri


class FollowerStatus(Document):
    """A Deployment, StatefulSet or InferenceService that rolls to each published run."""

    kind: str
    """The follower's kind."""
    name: str
    """The follower's name."""
    run: str | None = None
    """The run that the follower's spec names."""
    ready: bool
    """Whether all of the follower's pods serve the published run."""
    message: str | None = None
    """Why the follower cannot be moved, or does not get ready."""
    earlier_runs: list[str] = Field(default=[], exclude_if=lambda runs: not runs)
    """Runs that its pods may still serve, since its rollout is not done. output.keepRuns keeps them."""
