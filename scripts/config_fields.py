"""Writes the names of TRL's and PEFT's settings, so that `finetune validate` knows them without those libraries."""

import dataclasses
import json
from pathlib import Path

FILE = Path(__file__).parents[1] / "operator/finetune_cli/manifest/config_fields.json"


def config_fields() -> dict[str, list[str]]:
    from peft import LoraConfig
    from trl import DPOConfig, GRPOConfig, SFTConfig

    return {
        config.__name__: sorted(field.name for field in dataclasses.fields(config) if field.init)
        for config in (SFTConfig, DPOConfig, GRPOConfig, LoraConfig)
    }


if __name__ == "__main__":
    FILE.write_text(json.dumps(config_fields(), indent=1) + "\n")
