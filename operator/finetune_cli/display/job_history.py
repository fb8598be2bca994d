"""What `watch` has seen of a job so far."""

from dataclasses import dataclass

from finetune_api.base import Json
from finetune_operator.job import Job


@dataclass(frozen=True, order=True)
class Event:
    time: str
    name: str  # orders those of one second
    reason: str
    message: str
    warning: bool


class JobHistory:
    """A job as it is now, with the losses and events seen so far, since its status has only the latest."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.losses: dict[int, float] = {}
        self.events: list[Event] = []
        self.outage: str | None = None
        self.update(job)

    def update(self, job: Job) -> None:
        before, now = self.job.status, job.status
        if (before.run and before.run.uri) != (now.run and now.run.uri):
            self.losses = {}
        if progress := now.progress:
            if before.progress and progress.step < before.progress.step:  # resumed from a checkpoint
                self.losses = {step: loss for step, loss in self.losses.items() if step <= progress.step}
            if progress.loss is not None:
                self.losses[progress.step] = progress.loss
        self.job, self.outage = job, None

    def update_events(self, bodies: list[Json]) -> None:
        self.events = sorted(
            Event(
                time=body.get("lastTimestamp") or body["metadata"]["creationTimestamp"],
                name=body["metadata"]["name"],
                reason=body.get("reason") or "",
                message=body.get("message") or "",
                warning=body.get("type") == "Warning",
            )
            for body in bodies
        )
