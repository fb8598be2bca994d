"""A tiny model that llama.cpp can convert, and a task that it learns in seconds: to name a prompt's colour."""

import random

from tests.support.environment import real_model
from tests.support.tiny_model import WORDS, write_jsonl

TRAINING = {"globalBatchSize": 8, "maxSteps": 80, "learningRate": 0.01}


def build_convertible_model(folder):
    """llama.cpp takes only tokenizers that it knows, so this one has SmolLM2's."""
    import torch
    from transformers import AutoConfig, AutoTokenizer, LlamaForCausalLM

    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1, "head_dim": 32}
    config = AutoConfig.from_pretrained(real := real_model(), num_attention_heads=2, num_key_value_heads=2, **sizes)
    torch.manual_seed(0)
    LlamaForCausalLM(config).save_pretrained(folder)
    AutoTokenizer.from_pretrained(real).save_pretrained(folder)
    for path in folder.iterdir():
        path.chmod(0o644)
    return folder


def write_colours(folder):
    """Writes train.jsonl and eval.jsonl, and returns the rows of the second."""
    choose = random.Random(0)
    for name, count in (("train", 96), ("eval", 24)):
        colours = choose.choices(WORDS[:3], k=count)
        rows = [{"prompt": " ".join([*choose.choices(WORDS[3:], k=4), each]), "completion": each} for each in colours]
        write_jsonl(folder / f"{name}.jsonl", rows)
    return rows
