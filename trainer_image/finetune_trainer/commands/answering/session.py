"""One request to answer a file: how its rows are read, and the answers that an interrupted try has left."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from finetune_api.base import Json
from finetune_api.identity import digest
from finetune_api.protocol.job_file import JOB_FILE, Holder, JobFile
from finetune_api.protocol.replies import AnswerProgress, Send
from finetune_api.protocol.requests import AnswerRows, Place
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec
from finetune_api.spec.dataset import Source
from finetune_trainer.data.readers.row_source import RowSource
from finetune_trainer.data.readers.sources import open_source
from finetune_trainer.run.answers import Answer
from finetune_trainer.run.folder import PROMPTING_FILE, RunFolder, StoredRun
from finetune_trainer.run.records import RunRecord
from finetune_trainer.runtime.channel import AgentChannel

_OF_THE_ANSWER = {"completion", "output", "chosen", "rejected", "kto_tag"}  # columns that a prediction does without


class Session:
    """`run` is None for a served model that is named alone. The answers are kept until `finish`."""

    def __init__(self, request: AnswerRows, place: Place, run: tuple[StoredRun, RunRecord] | None, send: Send) -> None:
        self.request, self.run, self.send = request, run, send
        self.scratch, self._done, self.total = Path(place.scratch_dir), 0, 0
        self.job = JobFile(
            name="answers",
            run_name="answers",
            holder=Holder(owner="command", attempt=0),
            spec=self._spec(),
            **place.model_dump(include={"scratch_dir", "claims_dir"}),
        )
        self.source = self.open()
        model = run and (run[0].uri, run[1].created)
        identity = [request.to_json(), model, self.source.source.to_json(), self.source.fingerprint]
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "finetune")
        self._kept = cache / f"answers-{digest(identity)}"
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)

    def open(self) -> RowSource:
        """The file, read as the run's held-out rows were, or else as its training rows."""
        dataset = self.job.spec.dataset
        own = next(iter(dataset.eval_sources or dataset.training_sources.values())).as_written()
        reading = {key: own[key] for key in ("format", "columns", "derive") if key in own}
        if self.request.command == "predict":
            reading = {key: _without_answers(reading.get(key, {})) for key in ("columns", "derive")}
        return open_source(self.job, "dataset", Source.model_validate(reading | {"uri": self.request.file}))

    def channel(self, job: JobFile) -> AgentChannel:
        """For the parts that prepare shares, though no agent listens."""
        (self.scratch / JOB_FILE).write_text(json.dumps(job.to_json()))
        return AgentChannel(self.scratch, self.scratch, os.getpid())

    def folder_for_verdicts(self) -> RunFolder:
        output = self.job.spec.output.model_copy(update={"uri": str(self._kept)})
        return RunFolder(self.job.model_copy(update={"spec": self.job.spec.model_copy(update={"output": output})}))

    def kept_answers(self, model: str) -> dict[int, Answer]:
        """By their questions' ranks."""
        answers = {}
        with suppress(FileNotFoundError), (self._kept / f"{model}.jsonl").open("rb") as file:
            for line in file:
                with suppress(ValueError):  # the line that an interruption cut short
                    rank, answer = json.loads(line)
                    answers[rank] = Answer.model_validate(answer)
        self.advance(len(answers))
        return answers

    def keep(self, model: str, answers: dict[int, Answer]) -> None:
        lines = (json.dumps([rank, each.model_dump(exclude={"ids"})]) for rank, each in answers.items())
        self._kept.mkdir(exist_ok=True)
        with (self._kept / f"{model}.jsonl").open("a") as file:
            file.write("".join(f"\n{line}" for line in lines))
        self.advance(len(answers))

    def advance(self, answers: int) -> None:
        self._done += answers
        self.send(AnswerProgress(done=self._done, total=self.total))

    def finish(self) -> None:
        shutil.rmtree(self._kept, ignore_errors=True)

    def _spec(self) -> JobSpec:
        unused = {"model": {"uri": "/"}, "dataset": {"uri": "/"}, "output": {"uri": "/"}}
        try:
            spec = JobSpec.model_validate(self.request.spec or unused | (self.run[1].what if self.run else {}))
        except ValidationError as error:
            message = "The run's settings are those of a newer release. Name its manifest, or update this command."
            raise JobError(Reason.INVALID_SPEC, message) from error
        return spec.with_dataset(system_prompt=spec.dataset.system_prompt or self._system_prompt_of_the_rows())

    def _system_prompt_of_the_rows(self) -> str | None:
        """The one that all training rows had, as from a column. The model answers otherwise without it."""
        if not (self.run and (result := self.run[0].result())):
            return None
        prompting: Json = json.loads(self.run[0].store.read(f"{result.kind}/{PROMPTING_FILE}") or b"{}")
        return None if prompting.get("redacted") else prompting.get("systemPrompt")


def _without_answers(columns: Json) -> Json:
    return {name: each for name, each in columns.items() if name not in _OF_THE_ANSWER}
