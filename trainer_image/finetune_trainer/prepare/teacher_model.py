"""Checks that distill.teacher can teach the job's model, and finds what the plan must know of it."""

from typing import Any

from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import JobError, Reason
from finetune_api.spec.job import TEACHER_URI
from finetune_api.status.facts import TeacherFacts
from finetune_trainer.inputs.model_files import download_bytes
from finetune_trainer.inputs.teacher_model import as_the_teacher
from finetune_trainer.models.loading.stored_quantization import stored_quantization
from finetune_trainer.models.loading.tokenizer import build_tokenizer
from finetune_trainer.models.probing.shape import shape_of
from finetune_trainer.models.structure import count_parameters
from finetune_trainer.prepare.base_model import BaseModel
from finetune_trainer.prepare.rows.lengths import positions_of
from finetune_trainer.run.records import ModelRecord


class TeacherModel:
    def __init__(self, job: JobFile, record: ModelRecord, student: BaseModel, tokenizer: Any) -> None:
        """`tokenizer` is the student's, with the tokens that the job adds."""
        assert job.spec.distill
        self._subject = f"{TEACHER_URI}: {job.spec.distill.teacher.uri}"
        if record.fingerprint == student.record.fingerprint and not student.adapter:
            message = f"{self._subject} is the model that is tuned, so it has nothing to teach. Name a better one."
            raise JobError(Reason.INVALID_SPEC, message)
        with as_the_teacher(job) as theirs:
            base = BaseModel(theirs, record)
            skeleton, vocabulary = base.skeleton(), build_tokenizer(theirs, base.folder)[0].get_vocab()
            self._longest_row = positions_of(base.config)
        self._check_vocabulary(tokenizer.get_vocab(), vocabulary)
        shape = shape_of(skeleton)
        self.facts = TeacherFacts(
            parameters=count_parameters(skeleton),
            active=shape.active,
            activations_per_token=shape.activations_per_token,
            gathered=skeleton.get_input_embeddings().weight.numel() + shape.largest_layer,
            stored_as=stored_quantization(base.config),
            download_bytes=download_bytes(record),
        )

    def check_length(self, longest_row: int) -> None:
        """Of a prompt with its completion."""
        if longest_row > self._longest_row:
            raise JobError(
                Reason.INVALID_SPEC,
                f"{self._subject} takes {self._longest_row:,} tokens, and a prompt with its completion may have "
                f"{longest_row:,}. Lower distill.maxCompletionLength, or set dataset.maxLength.",
            )

    def _check_vocabulary(self, ours: dict[str, int], theirs: dict[str, int]) -> None:
        differing = sorted(dict(ours.items() ^ theirs.items()), key=(theirs | ours).__getitem__)
        if differing:
            first = differing[0]
            raise JobError(
                Reason.INVALID_MODEL,
                f"{self._subject} has another vocabulary than the model that is tuned: {len(differing):,} of their "
                f"tokens differ, such as {first[:40]!r}, which is {theirs.get(first, 'absent')} in the teacher's and "
                f"{ours.get(first, 'absent')} in the other. Name a teacher of the same family and add no tokens, or "
                "use method sft with dataset.teacher, which takes any model.",
            )
