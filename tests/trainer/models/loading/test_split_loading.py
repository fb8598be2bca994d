"""Under ZeRO-3 no device holds all the 4-bit weights: not while they load, and not between the two passes."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

LAYERS, WIDTH = 8, 64
PACKED_BYTES = LAYERS * 7 * WIDTH**2 // 2


@pytest.mark.long
@pytest.mark.parametrize("stored_as", ["", "4bit"], ids=["plain", "stored in 4 bits"])
def test_each_of_two_ranks_holds_little_more_than_half(tmp_path, stored_as):
    from transformers import LlamaConfig, LlamaForCausalLM

    from tests.support.quantized import store_by_bitsandbytes
    from tests.support.servers import free_port

    shape = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": LAYERS, "num_attention_heads": 2}
    LlamaForCausalLM(LlamaConfig(vocab_size=64, **shape)).save_pretrained(model := tmp_path / "model")
    if stored_as:
        store_by_bitsandbytes(model, stored_as)
    group = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port("127.0.0.1"))}
    ranks = [
        subprocess.Popen(
            [sys.executable, __file__, model, stored_as], env=os.environ | group | {"RANK": rank, "LOCAL_RANK": rank}
        )
        for rank in "01"
    ]
    try:
        assert [each.wait(600) for each in ranks] == [0, 0]
    finally:
        for each in ranks:
            each.kill()
    for rank in "01":
        held = json.loads((tmp_path / f"rank-{rank}.json").read_text())
        assert PACKED_BYTES / 2 <= held["loading"] < 0.55 * PACKED_BYTES
        assert held["gatheredAfterTheForwardPass"] < 0.05 * PACKED_BYTES


def measure_as_a_rank(folder, stored_as):
    from contextlib import nullcontext
    from datetime import timedelta

    import deepspeed
    import torch
    from peft import LoraConfig, get_peft_model
    from torch.multiprocessing.reductions import StorageWeakRef
    from transformers.integrations.deepspeed import HfDeepSpeedConfig

    from finetune_api.spec import JobSpec
    from finetune_api.status.plan import Layout
    from finetune_trainer.engines import engine_of
    from finetune_trainer.models.loading.model import load_model
    from finetune_trainer.patches.lazy_imports import import_bitsandbytes
    from finetune_trainer.run.records import TokenizerRecord

    import_bitsandbytes()
    engine_of(Layout.of(3, 2)).join("gloo", timedelta(minutes=5))
    releasing = dict.fromkeys(("max_reuse_distance", "param_persistence_threshold", "prefetch_bucket_size"), 0)
    zero = {"stage": 3} | {f"stage3_{name}": value for name, value in releasing.items()}
    settings = HfDeepSpeedConfig({"train_micro_batch_size_per_gpu": 1, "zero_optimization": zero})
    made, peak = [], [0]

    def note(module, name, weight):
        if getattr(weight, "bnb_quantized", False):
            made.append(weight)
            peak.append(sum(each.nbytes + getattr(each, "ds_tensor", torch.empty(0)).nbytes for each in made))

    torch.nn.modules.module.register_module_parameter_registration_hook(note)
    places = {
        "model": {"uri": str(folder), "quantization": "4bit"},
        "dataset": {"uri": "./a"},
        "output": {"uri": "./b"},
    }
    record = SimpleNamespace(
        tokenizer=TokenizerRecord(),
        facts=SimpleNamespace(stored_as=stored_as or None),
        auto_class="AutoModelForCausalLM",
        trains_language_model_only=True,
    )
    spec = JobSpec.model_validate(places | {"lora": {}, "compute": {"accelerator": "cpu"}})
    model = load_model(spec, folder, record, split=True, dtype=torch.float32, device="cpu", gathered=nullcontext)

    model = get_peft_model(model, LoraConfig(target_modules="all-linear"))
    optimizer = torch.optim.AdamW(each for each in model.parameters() if each.requires_grad)
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=settings.config)[0]
    gathered = []
    for layer in (
        each for each in model.modules() if type(each).__name__ == "Linear4bit" and not list(each.children())
    ):
        layer.register_forward_pre_hook(
            lambda layer, _: gathered.append((StorageWeakRef(layer.weight.untyped_storage()), layer.weight.nbytes))
        )
    tokens = torch.arange(16)[None]
    loss = engine(input_ids=tokens, labels=tokens).loss
    assert sum(size for _, size in gathered) == PACKED_BYTES
    held = {"loading": max(peak), "gatheredAfterTheForwardPass": sum(size for at, size in gathered if not at.expired())}
    engine.backward(loss)
    folder.with_name(f"rank-{os.environ['RANK']}.json").write_text(json.dumps(held))


if __name__ == "__main__":
    measure_as_a_rank(Path(sys.argv[1]), sys.argv[2])
