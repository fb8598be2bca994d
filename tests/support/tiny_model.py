"""A real model that is small enough to train in a second, and rows for it to learn."""

import json
import random
import shutil
from pathlib import Path

CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}<|turn|>{{ message.role }}\n{{ message.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
WORDS = ["red", "green", "blue", "cat", "dog", "bird", "runs", "sleeps", "sings", "here", "there", "today"]


def pairs(count, seed=0):
    """Rows of unequal length, whose answers follow from their questions."""
    choose = random.Random(seed)
    sentences = (choose.choices(WORDS, k=choose.randint(1, 7)) for _ in range(count))
    return [{"prompt": "say " + " ".join(words), "completion": " ".join(words) + " done"} for words in sentences]


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def build_tokenizer(chat_template=CHAT_TEMPLATE):
    """It puts a begin token before every text and has no pad token, like Llama's."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast

    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    special = ["<|begin|>", "<|end|>", "<|turn|>"]
    trainer = trainers.BpeTrainer(
        vocab_size=340,
        special_tokens=special,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    texts = [f"user\n{row['prompt']}\nassistant\n{row['completion']}" for row in pairs(200)]
    backend.train_from_iterator(texts, trainer)
    backend.post_processor = processors.TemplateProcessing(single="<|begin|> $A", special_tokens=[("<|begin|>", 0)])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<|begin|>", eos_token="<|end|>", chat_template=chat_template
    )


def build_model(folder, chat_template=CHAT_TEMPLATE, tied=True, **changes):
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    tokenizer = build_tokenizer(chat_template)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=128,
        tie_word_embeddings=tied,
        initializer_range=0.1,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    config.update(changes)
    torch.manual_seed(0)
    LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    for path in folder.iterdir():
        path.chmod(0o644)
    return folder


def build_faulty_model(folder):
    """The same model with code of its own, which fails on cue; see faulty_llama.py."""
    build_model(folder)
    shutil.copy(Path(__file__).with_name("faulty_llama.py"), folder)
    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = {"AutoModelForCausalLM": "faulty_llama.FaultyLlama"}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def build_inputs(folder):
    build_model(folder / "model")
    build_model(folder / "base", chat_template=None, tied=False)
    build_faulty_model(folder / "faulty")
    write_jsonl(folder / "train.jsonl", pairs(27))
    write_jsonl(folder / "eval.jsonl", pairs(7, seed=1))
    return folder


def load_weights(folder):
    from safetensors.numpy import load_file

    return {name: value for path in folder.glob("*.safetensors") for name, value in load_file(path).items()}


def largest_difference(first, second):
    ours, theirs = load_weights(first), load_weights(second)
    assert ours
    assert ours.keys() == theirs.keys()
    return max(float(abs(ours[name] - theirs[name]).max()) for name in ours)
