"""Rewrites a tiny model's files in the forms that published checkpoints are quantized in."""

import json

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from finetune_trainer.patches.lazy_imports import import_bitsandbytes


def _rewrite(folder, change, settings):
    weights = load_file(folder / "model.safetensors")
    changed = {name + part: each for name in weights for part, each in change(name, weights[name]).items()}
    save_file(changed, folder / "model.safetensors", metadata={"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))


def store_as_fp8(folder):
    def change(name, weight):
        if "proj" not in name or weight.ndim != 2:
            return {"": weight}
        scales = 2.0 ** torch.randint(-9, -5, [side // 8 for side in weight.shape])
        return {"": (weight / scales.kron(torch.ones(8, 8))).to(torch.float8_e4m3fn), "_scale_inv": scales}

    _rewrite(folder, change, {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [8, 8]})


def store_as_mxfp4(folder):
    """Each 16 bytes hold 32 inputs' weights, with one exponent for them all. The weights are new and random."""

    def change(name, weight):
        if ".experts." not in name or weight.ndim != 3:
            return {"": weight}
        experts, inputs, outputs = weight.shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        return {"_blocks": blocks, "_scales": torch.randint(121, 123, blocks.shape[:-1], dtype=torch.uint8)}

    _rewrite(folder, change, {"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]})


def store_by_bitsandbytes(folder, bits):
    import_bitsandbytes()
    four = {"bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True, "bnb_4bit_compute_dtype": "bfloat16"}
    settings = BitsAndBytesConfig(**{f"load_in_{bits}": True}, **four)
    model = AutoModelForCausalLM.from_pretrained(folder, quantization_config=settings, device_map={"": "cpu"})
    model.save_pretrained(folder.with_name("quantized"))
    for name in ("config.json", "model.safetensors"):
        (folder.with_name("quantized") / name).replace(folder / name)


def dequantize_as_with_avx512(packed, scales, block, kind, shape, dtype):
    """What bitsandbytes 0.50 computes with AVX-512, where it takes each row to begin a block of scales."""
    from bitsandbytes.functional import get_4bit_type

    (rows, width), packed = shape, packed.view(torch.uint8).flatten().long()
    codes = get_4bit_type(kind, "cpu")[torch.stack([packed >> 4, packed & 15], dim=1)].view(shape)
    row, column = torch.arange(rows)[:, None], torch.arange(width)
    blocks = (row * width + column) // block if width % 16 else row * (width // block) + column // block
    return (codes * scales[blocks]).to(dtype)
