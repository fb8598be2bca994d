"""Everything that is delivered beside the weights. Training, merging and prepare's trial all write it from here."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from finetune_api.base import Json
from finetune_api.protocol.job_file import JobFile
from finetune_api.status.reports import Result
from finetune_trainer.export.answer_schema import SCHEMA_FILE
from finetune_trainer.export.base_files import base_files, copy_files, fetch_base_files
from finetune_trainer.export.configs import CONFIG, update_config, update_generation_config
from finetune_trainer.export.model_card import model_card
from finetune_trainer.export.modelfile import MODELFILE, modelfile
from finetune_trainer.export.served_template import served_template
from finetune_trainer.export.tokenizer_files import TOKENIZER_CONFIG, update_tokenizer_files, write_chat_template
from finetune_trainer.generation.prompting import Prompter, Prompting, kept_prompting
from finetune_trainer.models.loading.tokenizer import load_tokenizer
from finetune_trainer.run.folder import ADAPTER_CONFIG
from finetune_trainer.run.records import RunRecord
from finetune_trainer.runtime.files import files_in, read_json, write_json

WEIGHTS = r".*\.safetensors(\.index\.json)?|adapter_config\.json"


@dataclass(frozen=True)
class ServingFiles:
    """Writes what a server needs beside a run's weights: the base model's files, with what training changed."""

    job: JobFile
    record: RunRecord
    base: Path  # the base model's files, less its weights
    tokenizer: PreTrainedTokenizerBase
    prompting: Prompting
    answer_schema: Json  # empty if the answers have none

    @classmethod
    def of_run(cls, job: JobFile, record: RunRecord, prepared: Path) -> Self:
        tokenizer = load_tokenizer(job.spec, prepared / "tokenizer")
        prompting = kept_prompting(prepared, job.spec.dataset, record)
        return cls(
            job,
            record,
            base_files(job, record.model, prepared),
            tokenizer,
            prompting,
            read_json(prepared / SCHEMA_FILE),
        )

    @classmethod
    def of_adapter(cls, job: JobFile, record: RunRecord, adapter: Path) -> Self:
        """From the adapter and the base model alone, since a finished run may have lost the rest."""
        base = fetch_base_files(job, record.model)
        tokenizer = load_tokenizer(job.spec, adapter if (adapter / TOKENIZER_CONFIG).exists() else base)
        prompting = kept_prompting(adapter, job.spec.dataset, record)
        return cls(job, record, base, tokenizer, prompting, read_json(adapter / SCHEMA_FILE))

    def write_for_adapter(self, folder: Path, result: Result) -> None:
        """It gets no config.json, by which loaders would take it for a whole model."""
        self._start_from_the_base(folder, [name for name in files_in(self.base) if name != CONFIG])
        prompter, _ = self._write_shared_files(folder)
        self._write_card(folder, result, prompter, read_json(folder / ADAPTER_CONFIG))

    def write_for_model(self, folder: Path, result: Result, model: PreTrainedModel) -> None:
        saved = read_json(folder / CONFIG)
        self._start_from_the_base(folder, files_in(self.base))
        prompter, token_ids = self._write_shared_files(folder)
        if self.tokenizer.pad_token_id == self.tokenizer.eos_token_id:
            token_ids.pop("pad_token_id", None)  # some models zero that token's embedding as they load
        update_config(folder, saved, model, token_ids)
        (folder / MODELFILE).write_text(modelfile(folder, prompter, self.record.facts.longest_row), encoding="utf-8")
        self._write_card(folder, result, prompter, None)

    def _start_from_the_base(self, folder: Path, names: list[str]) -> None:
        """What transformers saved beside the weights is in the words of its own version, and goes."""
        for path in folder.iterdir():
            if path.is_dir():
                shutil.rmtree(path)
            elif not re.fullmatch(WEIGHTS, path.name):
                path.unlink()
        copy_files(self.base, folder, names)

    def _write_shared_files(self, folder: Path) -> tuple[Prompter, dict[str, int]]:
        token_ids = update_tokenizer_files(folder, self.base, self.tokenizer, self.job.spec)
        stop_ids = update_generation_config(folder, self.base, self.record.tokenizer.stop_ids, token_ids)
        prompter = Prompter(self.tokenizer, self.job.spec.dataset, self.prompting)
        prompter.spell_out(stop_ids)
        template = served_template(prompter)
        write_chat_template(folder, self.job.spec, self.tokenizer, template or self.tokenizer.chat_template)
        prompter.prompting.takes_bare_questions = template is not None
        prompter.prompting.save_in(folder)
        (folder / SCHEMA_FILE).unlink(missing_ok=True)  # the base's, if that is another run's result
        if self.answer_schema:
            write_json(folder / SCHEMA_FILE, self.answer_schema)
        return prompter, token_ids

    def _write_card(self, folder: Path, result: Result, prompter: Prompter, adapter: Json | None) -> None:
        card = model_card(self.job, self.record, result, prompter.prompting, adapter, self.answer_schema)
        (folder / "README.md").write_text(card, encoding="utf-8")
