"""Models and rows for the benchmarks. Those that are made here need no download."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

from tests.support.environment import QUIET, ROOT, real_model
from tests.support.pictures import picture
from tests.support.published_shapes import SHAPES
from tests.support.tiny_model import WORDS, build_tokenizer, write_jsonl

os.environ |= QUIET
SMOL = "SmolLM2-135M-Instruct"
_SMALL = {"hidden_size": 512, "num_hidden_layers": 8, "num_attention_heads": 8, "max_position_embeddings": 4096}
_CONFIGS = {name: config for name, (config, _) in SHAPES.items()} | {
    "llama-untied": _SMALL | {"model_type": "llama", "intermediate_size": 2048, "vocab_size": 32000},
    "qwen3-gqa": _SMALL
    | {"model_type": "qwen3", "intermediate_size": 1536, "num_key_value_heads": 2, "head_dim": 128}
    | {"vocab_size": 64000, "tie_word_embeddings": True},
    "mixtral-8-experts": _SMALL
    | {"model_type": "mixtral", "intermediate_size": 768, "num_key_value_heads": 4, "vocab_size": 8000},
}
_CONFIGS |= {
    f"{name}-teacher": _CONFIGS[name] | {"hidden_size": 768, "num_hidden_layers": 12}
    for name in ("llama-untied", "qwen3-gqa")
}


def model_folder(name: str, work: Path) -> Path:
    if name == SMOL:
        return real_model()
    if not (work / name).exists():  # in a process of its own, which takes the device's memory along
        subprocess.run([sys.executable, "-m", __name__, name, work / name], check=True, capture_output=True)
    return work / name


def made_rows(path: Path, count: int, mean_words: int, image_side: int = 0, shared_words: int = 0) -> Path:
    """Lengths are log-normal, as in real data. After the shared words, about three fifths of a row is the answer."""
    images = {"image": "image.png"} if image_side else {}
    if images:
        path.with_name("image.png").write_bytes(picture(size=(image_side, image_side)))
    choose = random.Random(0)
    start = choose.choices(WORDS, k=shared_words)

    def row() -> dict[str, str]:
        words = choose.choices(WORDS, k=max(5, round(mean_words * choose.lognormvariate(-0.08, 0.4))))
        cut = round(len(words) * choose.uniform(0.3, 0.5))
        return {"prompt": " ".join(start + words[:cut]), "completion": " ".join(words[cut:])} | images

    return write_jsonl(path, [row() for _ in range(count)])


def gsm8k_rows(path: Path, count: int) -> Path:
    source = Path(os.environ.get("FINETUNE_TEST_DATA", ROOT.parent / "shared/data"), "gsm8k-train-1000.jsonl")
    if not source.exists():
        print(f"FINETUNE_TEST_DATA has no {source.name}, so made-up rows of its length stand in for GSM8K.\n")
        return made_rows(path, count, 190)
    rows = map(json.loads, source.read_text().splitlines()[:count])
    return write_jsonl(path, [{"prompt": row["question"], "completion": row["answer"]} for row in rows])


def _write_random_model(name: str, folder: str) -> None:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    from benchmarks.support.families import ENLARGED

    if name in ENLARGED:
        ENLARGED[name].build(Path(folder))
        return
    tokenizer = build_tokenizer()
    config = AutoConfig.for_model(**_CONFIGS[name], bos_token_id=0, eos_token_id=tokenizer.eos_token_id)
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


if __name__ == "__main__":
    _write_random_model(*sys.argv[1:])
