"""How a prompt of output.samples is asked: as the delivered prompting.json says."""

from transformers import PreTrainedTokenizerBase

from finetune_api.spec.dataset import Dataset
from finetune_trainer.data.tokens.encoding import begin_ids
from finetune_trainer.generation.prompting import Prompter, Prompting

SAMPLE_TOKENS = 96


def sample_ids(
    prompt: str,
    tokenizer: PreTrainedTokenizerBase,
    dataset: Dataset,
    prompting: Prompting,
    earlier: tuple[str, ...] = (),
) -> list[int]:
    """`earlier` has the user's and the assistant's turns before it."""
    system = dataset.system_prompt if prompting.redacted else prompting.system_prompt
    text = Prompter(tokenizer, dataset, prompting)(system, [*earlier, prompt]) or prompt
    begin = [] if prompting.format == "chat" else begin_ids(tokenizer)
    ids = list(tokenizer.encode(text, add_special_tokens=False))
    return ids if ids[: len(begin)] == begin else begin + ids
