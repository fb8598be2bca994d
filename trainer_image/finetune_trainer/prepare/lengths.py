"""How many tokens a row may have."""

from pathlib import Path

from finetune_api.job_file import JobFile
from finetune_api.reasons import JobError, Reason
from finetune_trainer.models.loading import load_config

NO_LIMIT = 2**31 - 1
# What configs call the number of positions. Most classes map their own name to the first.
_POSITIONS = ("max_position_embeddings", "max_seq_len", "max_target_positions", "seq_length")


def longest_row_allowed(job: JobFile, model_folder: Path) -> int:
    """The least of dataset.maxLength, what the model takes, and what the devices hold. A completion is not counted."""
    spec, positions = job.spec, NO_LIMIT
    if (model_folder / "config.json").exists():
        config = load_config(spec, model_folder).get_text_config()
        given = (getattr(config, name, None) for name in _POSITIONS)
        positions = next((each for each in given if isinstance(each, int) and 0 < each < NO_LIMIT), NO_LIMIT)
    completion = spec.sampled_tokens
    if completion >= positions:
        message = f"grpo.maxCompletionLength is {completion}, but the model takes {positions} tokens, prompt included."
        raise JobError(Reason.INVALID_SPEC, f"{message} Lower it.")
    return min(spec.dataset.max_length or job.row_limit or NO_LIMIT, positions - completion)
