"""Event files for TensorBoard, in the run folder."""

import shutil
import time
from typing import Literal

from finetune_api.protocol.job_file import JobFile
from finetune_api.times import parse_timestamp
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.records import MetricsLine, RunRecord
from finetune_trainer.tracking.base import metrics_of

_FOLDER = "tensorboard"
_UPLOAD_SECONDS = 30


class TensorBoardFiles:
    """Each process writes the whole history to a new file, in place of the earlier ones, so no step is there twice."""

    def __init__(self, job: JobFile, _: RunRecord) -> None:
        from tensorboardX.event_file_writer import EventsWriter

        self._folder = RunFolder(job, patience_seconds=0)
        self._folder.store.remove(_FOLDER)
        local = self._folder.local / _FOLDER
        shutil.rmtree(local, ignore_errors=True)
        local.mkdir(parents=True)
        self._writer = EventsWriter(str(local / "events"))
        self._last_step = -1
        self._uploaded_at = 0.0

    def send(self, lines: list[MetricsLine]) -> None:
        for line in lines:
            if line.step > self._last_step:
                self._write(metrics_of(line), line.step, parse_timestamp(line.update_time or ""))
                self._last_step = line.step
        self._writer.flush()
        if time.monotonic() - self._uploaded_at >= _UPLOAD_SECONDS:
            self._upload()

    def send_scores(self, scores: dict[str, float], step: int) -> None:
        self._write(scores, step, time.time())

    def finish(self, state: Literal["FINISHED", "FAILED"]) -> None:
        self._writer.close()
        self._upload()

    def _write(self, numbers: dict[str, float], step: int, when: float) -> None:
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.proto.summary_pb2 import Summary

        values = [Summary.Value(tag=name, simple_value=value) for name, value in numbers.items()]
        self._writer.write_event(Event(wall_time=when, step=step, summary=Summary(value=values)))

    def _upload(self) -> None:
        self._uploaded_at = time.monotonic()
        for path in self._folder.local_only_files(_FOLDER):
            self._folder.store.write(f"{_FOLDER}/{path.name}", path.read_bytes())
