"""Writes the table of families in docs/reference/models.md, from what prepare says of a tiny copy of each."""

import re
import tempfile
from pathlib import Path

from peft import get_peft_model

from finetune_api.spec.tuning import Lora
from finetune_trainer.models.adapters.lora import lora_config
from finetune_trainer.models.attention import can_go_padding_free
from finetune_trainer.patches.lazy_imports import import_bitsandbytes
from finetune_trainer.prepare.facts import describe_trained
from tests.support.environment import ROOT
from tests.support.families import FAMILIES, Family

HEADING = "| Family | Class | Takes images | Rows are padded | With `lora: {}` |\n|---|---|---|---|---|\n"


def row_of(name: str, family: Family) -> str:
    with tempfile.TemporaryDirectory() as folder:
        model = family.auto_class.from_pretrained(family.build(Path(folder)))
    cells = [name, f"`{type(model).__name__}`", "yes" * bool(family.vision), "yes" * (not can_go_padding_free(model))]
    adapted = get_peft_model(model, lora_config(Lora(), model, train_embeddings=False))
    return f"| {' | '.join(cells)} | {describe_trained(adapted)} |\n"


if __name__ == "__main__":
    import_bitsandbytes()
    manual, table = ROOT / "docs/reference/models.md", HEADING + "".join(row_of(*each) for each in FAMILIES.items())
    manual.write_text(re.sub(r"\| Family \|.*\n(\|.*\n)*", lambda _: table, manual.read_text()))
