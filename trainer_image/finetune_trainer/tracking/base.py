"""What every tracker is told."""

import re
from typing import Literal, Protocol

from finetune_api.base import Json
from finetune_api.identity import digest
from finetune_api.protocol.job_file import JobFile
from finetune_api.spec.uris import unsigned
from finetune_api.status.reports import Result
from finetune_trainer.run.records import MetricsLine, RunRecord

_METRICS = ("loss", "evalLoss", "learningRate", "gradNorm", "epoch", "tokensPerSecond", "peakMemoryBytes")


class Tracker(Protocol):
    """One run at a tracking service."""

    def send(self, lines: list[MetricsLine]) -> None:
        """Skips the steps that the tracker has already."""

    def send_scores(self, scores: dict[str, float], step: int) -> None: ...

    def finish(self, state: Literal["FINISHED", "FAILED"]) -> None: ...


def run_key(job: JobFile, record: RunRecord) -> str:
    """A key that is the same for every attempt and pod, so that a tracker's run is found with nothing stored."""
    return digest([job.run_name, record.what]) + digest(record.created)


def metrics_of(line: MetricsLine) -> dict[str, float]:
    return {key: value for key, value in line.to_json().items() if key in _METRICS} | (line.metrics or {})


def scores_of(result: Result) -> dict[str, float]:
    """The result's scores, named like scores/exactMatch/tuned."""
    numbers = {
        f"scores/{_accepted_name(score.metric)}/{name}": float(value)
        for score in result.scores or []
        for name, value in score.to_json().items()
        if name != "metric"
    }
    return numbers | ({"gatePassed": float(result.gate.passed)} if result.gate else {})


def _accepted_name(metric: str) -> str:
    """A JSON key may hold what MLflow refuses. A digest keeps apart the keys that differ only in that."""
    accepted = re.sub(r"[^\w/-]|/(?=/|$)", "_", metric)
    return accepted if accepted == metric else f"{accepted}-{digest(metric)}"


def parameters_of(record: RunRecord) -> dict[str, object]:
    """Only what stays the same for the whole run, since MLflow refuses to change a parameter."""
    facts = {key: value for key, value in record.facts.to_json().items() if key != "checkpointLayout"}
    return flattened(record.resolved | {"facts": facts, "libraries": record.libraries})


def flattened(values: Json, prefix: str = "") -> dict[str, object]:
    flat: dict[str, object] = {}
    for key, value in values.items():
        if key in ("sources", "rewards") and isinstance(value, list):
            value = dict(enumerate(value))
        if isinstance(value, dict):
            flat |= flattened(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = unsigned(value) if isinstance(value, str) else value
    return flat
