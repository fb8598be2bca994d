"""The peers for rows that share their start, each in a process of its own: TRL as tuned by hand, and `generate`.

It is given a method, the model's folder and a file of rows in the steps' order, and prints its results as JSON.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

BATCH, MICRO_BATCH, COMPLETION_TOKENS, ANSWER_TOKENS = 8, 2, 48, 128
LEARNING_RATE = 1e-4
TEACHER = "./teacher"
_SIZES_TRIED = (8, 16, 32, 64)


def digits(completions: list, **_: object) -> list[float]:
    """GRPO's reward: the share of a completion that is digits."""
    texts = (each[0]["content"] for each in completions)
    return [sum(map(str.isdigit, text)) / max(1, len(text)) for text in texts]


def train(method: str, model: str, rows: list[dict]) -> dict:
    """The seconds of a step after the first, and each step's loss, or for GRPO the norm of its gradient."""
    import trl
    from datasets import Dataset
    from peft import LoraConfig
    from torch.utils.data import DataLoader
    from transformers import TrainerCallback

    from finetune_trainer.loop.trainer import seed_torch

    size = BATCH if method == "kto" else MICRO_BATCH  # KTO's loss depends on it
    ends, parts, generates = [], BATCH // size, method == "grpo"
    pairs = [list(range(start, start + size)) for start in range(0, len(rows), size)]
    batches = [[row] * BATCH for row in range(len(rows)) for _ in range(parts)] if generates else pairs
    name, settings, arguments = method.upper(), {}, {}
    if generates:
        settings = {"num_generations": BATCH, "max_completion_length": COMPLETION_TOKENS}
        arguments = {"reward_funcs": digits}
    elif method == "distill":  # it takes a step's prompts with each micro batch
        name, settings = "Distillation", {"max_completion_length": COMPLETION_TOKENS, "beta": 0}
        settings["teacher_model_init_kwargs"] = {"dtype": "float32"}
        arguments = {"teacher_model": TEACHER}
        batches = [list(range(start, start + BATCH)) for start in range(0, len(rows), BATCH) for _ in range(parts)]

    class Clock(TrainerCallback):
        def on_step_begin(self, args: object, state: object, *_: object, **__: object) -> None:
            seed_torch(42, state.global_step, 0)  # as ours, so that both sample the same completions

        def on_step_end(self, *_: object, **__: object) -> None:
            ends.append(time.perf_counter())

    class InOurOrder(getattr(trl, f"{name}Trainer")):
        def get_train_dataloader(self) -> DataLoader:
            return DataLoader(self.train_dataset, batch_sampler=batches, collate_fn=self.data_collator)

    config = getattr(trl, f"{name}Config")(
        output_dir=tempfile.mkdtemp(dir="."),
        use_cpu=True,
        bf16=False,
        activation_checkpointing=False,
        per_device_train_batch_size=size,
        gradient_accumulation_steps=parts,
        max_steps=len(batches) // parts,
        learning_rate=LEARNING_RATE,
        lr_scheduler_type="constant",
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **settings,
    )
    trainer = InOurOrder(
        model=model,
        args=config,
        train_dataset=Dataset.from_list(rows),
        peft_config=LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=32, target_modules="all-linear"),
        callbacks=[Clock()],
        **arguments,
    )
    trainer.train()
    values = [each["grad_norm" if generates else "loss"] for each in trainer.state.log_history if "loss" in each]
    return {"seconds": (ends[-1] - ends[0]) / (len(ends) - 1), "values": values}


def answer(model: str, rows: list[dict]) -> dict:
    """The seconds for all answers in batches of the best size, with the prompts sorted by length, and the answers."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model, padding_side="left")
    loaded = AutoModelForCausalLM.from_pretrained(model, dtype="float32")
    texts = tokenizer.apply_chat_template([row["prompt"] for row in rows], tokenize=False, add_generation_prompt=True)
    order, answers, seconds = sorted(range(len(rows)), key=lambda row: len(tokenizer.encode(texts[row]))), {}, []
    for size in _SIZES_TRIED:
        began = time.perf_counter()
        for batch in (order[start : start + size] for start in range(0, len(order), size)):
            inputs = tokenizer([texts[row] for row in batch], padding=True, return_tensors="pt")
            output = loaded.generate(**inputs, max_new_tokens=ANSWER_TOKENS)[:, inputs["input_ids"].shape[1] :]
            answers |= zip(batch, tokenizer.batch_decode(output, skip_special_tokens=True), strict=True)
        seconds.append(time.perf_counter() - began)
        if seconds[-1] > 1.1 * min(seconds):  # larger ones only get slower
            break
    return {"seconds": min(seconds), "values": [answers[row].strip() for row in range(len(rows))]}


if __name__ == "__main__":
    work, folder, file = sys.argv[1:]
    given = list(map(json.loads, Path(file).read_text().splitlines()))
    print(json.dumps(answer(folder, given) if work == "answers" else train(work, folder, given)))
