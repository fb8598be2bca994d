"""`trl sft`, or with --unsloth the same run through Unsloth. It ends by printing the GPU's peak.

It imports nothing of this project, since Unsloth needs an environment of its own.
"""

import sys


def main() -> None:
    if with_unsloth := "--unsloth" in sys.argv:
        sys.argv.remove("--unsloth")
        from unsloth import FastLanguageModel  # first, since it patches the libraries below
    import torch
    from datasets import load_dataset
    from trl import ModelConfig, ScriptArguments, SFTConfig, SFTTrainer, TrlParser, get_peft_config

    script, config, about = TrlParser((ScriptArguments, SFTConfig, ModelConfig)).parse_args_and_config()
    if with_unsloth:
        model, tokenizer = FastLanguageModel.from_pretrained(
            about.model_name_or_path, config.max_length, torch.bfloat16, load_in_4bit=False
        )
        model = FastLanguageModel.get_peft_model(
            model, r=about.lora_r, lora_alpha=about.lora_alpha, lora_dropout=0, use_gradient_checkpointing=False
        )
        parts = {"model": model, "processing_class": tokenizer}
    else:
        config.model_init_kwargs = {"dtype": about.dtype}
        parts = {"model": about.model_name_or_path, "peft_config": get_peft_config(about)}
    SFTTrainer(args=config, train_dataset=load_dataset(script.dataset_name, split="train"), **parts).train()
    print("peak", torch.cuda.max_memory_allocated())


if __name__ == "__main__":
    main()
