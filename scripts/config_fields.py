"""Writes the names of TRL's and PEFT's settings, so that `finetune validate` knows them without those libraries."""

import dataclasses
import json
from pathlib import Path

from finetune_api.catalog.traits import METHODS

FILE = Path(__file__).parents[1] / "operator/finetune_cli/manifest/config_fields.json"


def config_fields() -> dict[str, list[str]]:
    import trl
    from peft import LoraConfig

    return {
        config.__name__: sorted(field.name for field in dataclasses.fields(config) if field.init)
        for config in (*(getattr(trl, each.trl_config) for each in METHODS.values()), LoraConfig)
    }


if __name__ == "__main__":
    FILE.write_text(json.dumps(config_fields(), indent=1) + "\n")
