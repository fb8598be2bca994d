"""The prompts that a stored run has trained on, together with those of the runs that it went on from."""

import itertools
import logging
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from finetune_api.protocol.job_file import Workspace
from finetune_api.reasons import JobError, gist
from finetune_api.spec.uris import ResultKind, parse_uri
from finetune_trainer.data.cells import common_prefix_length
from finetune_trainer.data.tokens.encoding import IGNORED
from finetune_trainer.data.tokens.token_files import TRAIN_FILE, read_batches
from finetune_trainer.generation.prompting import Prompter, kept_prompting
from finetune_trainer.models.loading.tokenizer import load_tokenizer
from finetune_trainer.overlap.fingerprints import FingerprintWriter
from finetune_trainer.run.folder import Output, StoredRun
from finetune_trainer.run.records import RunRecord, as_it_was_trained
from finetune_trainer.run.task import TRAINED_PROMPTS_FILE, read_task

logger = logging.getLogger(__name__)

_PROBE = "zqprobe"
_MOST_ANCESTORS = 16  # a folder that was renamed can make a run its own ancestor


@dataclass
class TrainedPrompts:
    """Fingerprint files on this machine. `unknown` names the runs whose rows could not be read."""

    files: list[Path] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)


class TrainedPromptsReader:
    """Reads other runs' folders, of which it may see only a part."""

    def __init__(self, workspace: Workspace, trusts_code: bool, beat: Callable[[], None]) -> None:
        self._workspace, self._trusts_code, self._beat = workspace, trusts_code, beat

    def of_run(self, folder: StoredRun) -> TrainedPrompts:
        self._add(found := TrainedPrompts(), folder, _MOST_ANCESTORS)
        return found

    def behind(self, *uris: str | None) -> TrainedPrompts:
        """Of the runs whose model/ or adapter/ these are. Any other model's rows cannot be known."""
        self._add_behind(found := TrainedPrompts(), uris, _MOST_ANCESTORS)
        return found

    def _add_behind(self, found: TrainedPrompts, uris: tuple[str | None, ...], depth: int) -> None:
        for uri in filter(None, uris):
            output, name, kind = ["", "", *uri.rstrip("/").rsplit("/", 2)][-3:]
            with suppress(ValueError, JobError, OSError):
                if depth and kind in tuple(ResultKind) and parse_uri(f"{output}/").is_writable:
                    folder = Output(self._workspace, f"{output}/").run(name)
                    if folder.store.info("run.json"):
                        self._add(found, folder, depth - 1)

    def _add(self, found: TrainedPrompts, folder: StoredRun, depth: int) -> None:
        try:
            if (record := folder.read("run.json", RunRecord)) is None:
                raise FileNotFoundError("run.json is gone")
            if record.has_task:
                found.files.append(folder.fetch_file(f"prepared/{TRAINED_PROMPTS_FILE}"))
                found.unknown += read_task(folder).unknown_runs
            else:
                self._add_behind(found, (record.model.uri, record.adapter.uri if record.adapter else None), depth)
                found.files.append(self._from_its_tokens(folder, record))
        except (JobError, OSError, ValueError) as error:
            logger.info(f"The rows that {folder.name} trained on cannot be read: {gist(error)}")
            found.unknown.append(folder.name)

    def _from_its_tokens(self, folder: StoredRun, record: RunRecord) -> Path:
        """An earlier release kept no fingerprints, so each question is read back from the run's tokens."""
        if record.facts.images:
            raise ValueError("its tokens do not tell its images apart")
        spec = as_it_was_trained(None, record)
        spec = spec.model_copy(update={"model": spec.model.model_copy(update={"trust_remote_code": self._trusts_code})})
        tokens, kept = folder.fetch_file(f"prepared/{TRAIN_FILE}"), folder.fetch("prepared/tokenizer")
        prompting = kept_prompting(folder.prepared, spec.dataset, record)
        prompter = Prompter(load_tokenizer(spec, kept), spec.dataset, prompting)
        Path(self._workspace.scratch_dir).mkdir(parents=True, exist_ok=True)
        path, count = Path(tempfile.mkdtemp(dir=self._workspace.scratch_dir), TRAINED_PROMPTS_FILE), 0
        writer = FingerprintWriter(path)
        for batch in read_batches(tokens):
            for question in _questions_in(batch, prompter):
                writer.add([question], None)
                count += 1
            writer.flush()
            self._beat()
        writer.close()
        if count < record.facts.rows * 0.9:  # packing may have cut a few
            raise ValueError("its prompts cannot be told from the rest of its tokens")
        return path


def _questions_in(batch: Any, prompter: Prompter) -> Iterator[str]:
    """Each turn of a user in a batch of token rows. For plain text, each whole text."""
    tokenizer, style, rows = prompter.tokenizer, prompter.prompting.format, batch["input_ids"].to_pylist()
    if style == "text":
        yield from tokenizer.batch_decode(rows, skip_special_tokens=True)
        return
    before, _, after = (prompter(prompter.prompting.system_prompt, [_PROBE]) or "").rpartition(_PROBE)
    if style == "chat":
        # Rows may have system prompts of their own, so only the end of the opening is certain.
        other = (prompter("Another system prompt", [_PROBE]) or "").rpartition(_PROBE)[0]
        marker = before[len(before) - common_prefix_length(before[::-1], other[::-1]) :]
        ending = "".join(after.split(maxsplit=1)[:1])
        turn = re.compile(f"{re.escape(marker if marker.strip() else before)}(.*?){re.escape(ending)}", re.DOTALL)
        for text in tokenizer.batch_decode(rows, clean_up_tokenization_spaces=False):
            yield from turn.findall(text) if ending else ()
        return
    for ids, labels in zip(rows, batch["labels"].to_pylist(), strict=True):
        for is_prompt, run in itertools.groupby(zip(ids, labels, strict=True), lambda each: each[1] == IGNORED):
            if is_prompt and (text := tokenizer.decode([token for token, _ in run], skip_special_tokens=True)):
                yield str(text).removeprefix(before).removesuffix(after)
