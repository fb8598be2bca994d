"""The peer: TRL's own trainer, with its own preparation of the rows, shown the same batches as ours."""

from finetune_trainer.data.schedule import Schedule


def train_with_plain_trl(model, rows, eval_rows, training, folder):
    """Returns the losses by step, and the eval losses before and after."""
    from datasets import Dataset
    from peft import LoraConfig
    from torch.utils.data import DataLoader
    from trl import SFTConfig, SFTTrainer

    schedule = Schedule(len(rows), training["globalBatchSize"], seed=42)
    batches = [schedule.rows_of(step + 1) for step in range(training["maxSteps"])]

    class InOurOrder(SFTTrainer):
        def get_train_dataloader(self):
            return DataLoader(self.train_dataset, batch_sampler=batches, collate_fn=self.data_collator)

    def as_chat(pairs):
        roles = {"prompt": "user", "completion": "assistant"}
        return Dataset.from_list([{key: [{"role": roles[key], "content": row[key]}] for key in roles} for row in pairs])

    trainer = InOurOrder(
        model=str(model),
        args=SFTConfig(
            output_dir=str(folder),
            use_cpu=True,
            bf16=False,
            max_steps=training["maxSteps"],
            learning_rate=training["learningRate"],
            lr_scheduler_type="cosine",
            warmup_steps=0.03,
            per_device_eval_batch_size=len(eval_rows),
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        ),
        train_dataset=as_chat(rows),
        eval_dataset=as_chat(eval_rows),
        peft_config=LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=32, target_modules="all-linear"),
    )
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    losses = {entry["step"]: entry["loss"] for entry in trainer.state.log_history if "loss" in entry}
    return losses, {0: before, training["maxSteps"]: trainer.evaluate()["eval_loss"]}
