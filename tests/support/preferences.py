"""Pairs and rewards for the tiny model, and TRL's own trainers as peers."""

from finetune_trainer.data.schedule import Schedule
from tests.support.tiny_model import build_model, pairs, write_jsonl

REWARDS = '''
def letters(completions, letter, **_):
    """The share of a completion that is its row's letter."""
    return [text.count(wanted) / max(1, len(text)) for text, wanted in zip(completions, letter)]


async def ends(completion_ids):
    return [None if len(ids) < 2 else -len(ids) / 100 for ids in completion_ids]
'''
# The tiny model has so few words that its rows overlap, and the peers train on all of them.
DPO = {"method": "dpo", "dataset": {"uri": "./pairs.jsonl", "eval": {"uri": "./eval-pairs.jsonl", "overlap": "keep"}}}
KTO = {"method": "kto", "dataset": {"uri": "./rated.jsonl", "eval": {"uri": "./eval-rated.jsonl", "overlap": "keep"}}}
GRPO = {
    "method": "grpo",
    "dataset": {"uri": "./prompts.jsonl", "eval": {"uri": "./prompts.jsonl", "split": "train[:5]", "overlap": "keep"}},
    "grpo": {
        "rewards": [{"uri": "./rewards.py", "function": "letters"}],
        "numGenerations": 4,
        "maxCompletionLength": 6,
    },
    "training": {"globalBatchSize": 16},
}
DISTILL = {
    "method": "distill",
    "distill": {"teacher": {"uri": "./teacher"}, "maxCompletionLength": 6},
    "dataset": GRPO["dataset"],
}


def build_teacher(folder, **changes):
    build_model(folder / "teacher", **{"tied": False, "hidden_size": 48, "num_hidden_layers": 3} | changes)


def preferences(count, seed=0):
    return [
        {"prompt": row["prompt"], "chosen": row["completion"], "rejected": other["completion"].replace("done", "no")}
        for row, other in zip(pairs(count, seed), pairs(count, seed + 100), strict=True)
    ]


def ratings(count, seed=0):
    """Every fourth is bad."""
    return [
        {"prompt": row["prompt"], "completion": row["chosen" if number % 4 else "rejected"], "label": bool(number % 4)}
        for number, row in enumerate(preferences(count, seed))
    ]


def prompts(count):
    return [{"prompt": row["prompt"], "letter": "e"} for row in pairs(count)]


def write_inputs(folder):
    write_jsonl(folder / "pairs.jsonl", preferences(15))
    write_jsonl(folder / "eval-pairs.jsonl", preferences(5, seed=1))
    write_jsonl(folder / "rated.jsonl", ratings(20))
    write_jsonl(folder / "eval-rated.jsonl", ratings(8, seed=1))
    write_jsonl(folder / "prompts.jsonl", prompts(10))
    (folder / "rewards.py").write_text(REWARDS)


def _common(training, folder):
    return {
        "output_dir": str(folder),
        "use_cpu": True,
        "bf16": False,
        "max_steps": training["maxSteps"],
        "learning_rate": training["learningRate"],
        "lr_scheduler_type": "cosine",
        "warmup_steps": 0.03,
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }


def _logged(trainer, key):
    return {entry["step"]: entry[key] for entry in trainer.state.log_history if key in entry}


def dpo_with_plain_trl(model, training, folder, lora=False, **settings):
    """With its own preparation and a live reference, on our batches. Returns losses, margins and the last eval loss."""
    from datasets import Dataset
    from peft import LoraConfig
    from torch.utils.data import DataLoader
    from trl import DPOConfig, DPOTrainer

    schedule = Schedule(15, training["globalBatchSize"], seed=42)
    batches = [schedule.rows_of(step + 1) for step in range(training["maxSteps"])]

    class InOurOrder(DPOTrainer):
        def get_train_dataloader(self):
            return DataLoader(self.train_dataset, batch_sampler=batches, collate_fn=self.data_collator)

    def as_chat(rows):
        roles = {"prompt": "user", "chosen": "assistant", "rejected": "assistant"}
        return Dataset.from_list([{key: [{"role": roles[key], "content": row[key]}] for key in roles} for row in rows])

    trainer = InOurOrder(
        model=model,
        args=DPOConfig(**_common(training, folder), per_device_eval_batch_size=1, **settings),
        train_dataset=as_chat(preferences(15)),
        eval_dataset=as_chat(preferences(5, seed=1)),
        peft_config=LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=32, target_modules="all-linear")
        if lora
        else None,
    )
    trainer.train()
    return _logged(trainer, "loss"), _logged(trainer, "rewards/margins"), trainer.evaluate()["eval_loss"]


def before_trls_shuffle(rows):
    """In the order that TRL's KTO trainer, which shuffles them once, makes into the given one."""
    from datasets import Dataset

    places = Dataset.from_dict({"place": range(len(rows))}).shuffle(seed=42)["place"]
    return [row for _, row in sorted(zip(places, rows, strict=True))]


def kto_with_plain_trl(model, training, folder, lora=False, **settings):
    """One epoch, with its own preparation and a live reference. Returns the losses and the KL terms."""
    from datasets import Dataset
    from peft import LoraConfig
    from trl import KTOConfig, KTOTrainer

    size, rows, roles = training["globalBatchSize"], ratings(20), {"prompt": "user", "completion": "assistant"}
    order = [rows[row] for step in range(training["maxSteps"]) for row in Schedule(20, size, seed=42).rows_of(step + 1)]
    chats = [
        row | {key: [{"role": roles[key], "content": row[key]}] for key in roles} for row in before_trls_shuffle(order)
    ]
    adapter = LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=32, target_modules="all-linear") if lora else None
    config = KTOConfig(**_common(training, folder), per_device_train_batch_size=size, **settings)
    trainer = KTOTrainer(model, args=config, train_dataset=Dataset.from_list(chats), peft_config=adapter)
    trainer.train()
    return _logged(trainer, "loss"), _logged(trainer, "kl")


def grpo_with_plain_trl(model, training, folder, **settings):
    """On our prompts, as plain text, and with our seed for each step. Returns the rewards and the gradients' norms."""
    from datasets import Dataset
    from torch.utils.data import DataLoader
    from trl import GRPOConfig, GRPOTrainer

    from finetune_trainer.loop.trainer import seed_torch

    schedule, functions = Schedule(10, training["globalBatchSize"] // 4, seed=42), {}
    batches = [[row for row in schedule.rows_of(step + 1) for _ in range(4)] for step in range(training["maxSteps"])]
    exec(REWARDS, functions)

    class InOurOrder(GRPOTrainer):
        def get_train_dataloader(self):
            return DataLoader(self.train_dataset, batch_sampler=batches, collate_fn=self.data_collator)

        def training_step(self, *arguments):
            seed_torch(42, self.state.global_step, 0)
            return super().training_step(*arguments)

    sizes = {"num_generations": 4, "max_completion_length": 6, "per_device_train_batch_size": len(batches[0])}
    config = GRPOConfig(**_common(training, folder), **sizes, **settings)
    trainer = InOurOrder(str(model), functions["letters"], config, Dataset.from_list(prompts(10)))
    trainer.train()
    return _logged(trainer, "reward"), _logged(trainer, "grad_norm")


def distill_with_plain_trl(model, teacher, training, folder, **settings):
    """On our prompts, as plain text, and with our seed for each step. Returns the losses and the gradients' norms."""
    from datasets import Dataset
    from torch.utils.data import DataLoader
    from trl import DistillationConfig, DistillationTrainer

    from finetune_trainer.loop.trainer import seed_torch

    schedule = Schedule(10, training["globalBatchSize"], seed=42)
    batches = [schedule.rows_of(step + 1) for step in range(training["maxSteps"])]

    class InOurOrder(DistillationTrainer):
        def get_train_dataloader(self):
            return DataLoader(self.train_dataset, batch_sampler=batches, collate_fn=self.data_collator)

        def training_step(self, *arguments):
            seed_torch(42, self.state.global_step, 0)
            return super().training_step(*arguments)

    sizes = {"max_completion_length": 6, "per_device_train_batch_size": len(batches[0])}
    config = DistillationConfig(**_common(training, folder), **sizes, **settings)
    trainer = InOurOrder(str(model), str(teacher), config, Dataset.from_list(prompts(10)))
    trainer.train()
    return _logged(trainer, "loss"), _logged(trainer, "grad_norm")
