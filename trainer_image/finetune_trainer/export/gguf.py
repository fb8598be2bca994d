"""Writes a model as GGUF, with llama.cpp's own converter and quantizer."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec
from finetune_trainer.export.running import ProgramError, program, run_program
from finetune_trainer.runtime.cores import usable_cores

FIELD = "output.exports"
GGUF_FILE = "model.gguf"
UNQUANTIZED = "f16"


def convert(spec: JobSpec, model: Path, file: Path, beat: Callable[[], None], *, has_weights: bool = True) -> None:
    """Without weights, it tries all else: whether llama.cpp knows the architecture and the tokenizer."""
    options = ["--outtype", UNQUANTIZED, "--model-name", "tuned", *["--vocab-only"] * (not has_weights)]
    with tempfile.TemporaryDirectory() as scratch:
        # The converter guesses names from the folder's, and runs a model's own code unasked.
        (source := Path(scratch, "model")).mkdir()
        for each in model.iterdir():
            if each.name != "README.md" and (spec.model.trust_remote_code or each.suffix != ".py"):
                (source / each.name).symlink_to(each.absolute())
        converter = program("convert_hf_to_gguf.py", FIELD)
        command: list[str | Path] = [sys.executable, "-P", converter, source, "--outfile", file, *options]
        try:
            run_program(command, beat, {"HF_HUB_OFFLINE": "1", "NO_LOCAL_GGUF": "1"})
        except ProgramError as error:
            if "No space left" in str(error):
                raise _no_room() from error
            raise JobError(
                Reason.PUBLISH_FAILED if has_weights else Reason.INVALID_MODEL,
                f"{FIELD}: llama.cpp cannot convert {spec.model.uri}: {error}. Remove the export, or choose a model "
                "that llama.cpp supports.",
            ) from error


def quantize(source: Path, file: Path, quantization: str, beat: Callable[[], None]) -> None:
    try:
        run_program([program("llama-quantize", FIELD), source, file, quantization, str(usable_cores())], beat)
    except ProgramError as error:
        message = f"{FIELD}: llama.cpp cannot quantize the model to {quantization}: {error}. Name another quantization."
        raise JobError(Reason.PUBLISH_FAILED, message) from error


def _no_room() -> JobError:
    return JobError(Reason.DISK_FULL, f"{FIELD}: the pod's disk has no room for the model. Raise compute.scratch.")
