"""Takes a shrunken copy of every architecture that generates text through prepare, training and the merge.

Each must train, or be refused by prepare. It fails if one crashes later. Name model types to run only those.
"""

import json
import os
import shutil
import sys
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

from tests.support.environment import QUIET

_MOST_PARAMETERS = 40_000_000
_DEPTHS = {"num_hidden_layers", "n_layer", "n_layers", "num_layers", "decoder_layers", "depth"}
_IDS = list(range(5, 25))
TRAINS, REFUSED, CRASHES, NOT_SHRUNK = "train", "are refused by prepare", "crash later", "cannot be shrunk"


def with_few_layers(fields: dict) -> dict:
    """Enough to have one of each kind, since the time goes by their number."""
    fields = {name: with_few_layers(each) if isinstance(each, dict) else each for name, each in fields.items()}
    for name in _DEPTHS & fields.keys():
        if isinstance(depth := fields[name], int):
            lists = {key: each for key, each in fields.items() if isinstance(each, list) and len(each) == depth}
            few = min(depth, max([4, *(each.index(kind) + 1 for each in lists.values() for kind in each)]))
            fields |= {name: few} | {key: each[:few] for key, each in lists.items()}
    return fields


def write_tiny_config(model_type: str, folder: Path, *, few_layers: bool):
    """From the config's defaults, some of which do not hold together. Returns the class that loads it."""
    import torch
    from transformers import AutoConfig

    from finetune_trainer.models.loading.classes import AUTO_CLASSES, own_class
    from finetune_trainer.models.loading.model import make_generation_config_saveable
    from finetune_trainer.models.probing.tiny_config import tiny_config
    from finetune_trainer.models.structure import count_parameters
    from tests.support.tiny_model import build_tokenizer

    config = tiny_config(AutoConfig.for_model(model_type))
    config = type(config).from_dict(with_few_layers(config.to_dict())) if few_layers else config
    auto_class = AUTO_CLASSES[own_class(config)]
    with torch.device("meta"):
        if count_parameters(auto_class.from_config(config)) > _MOST_PARAMETERS:
            raise ValueError("it stays too large")
    torch.manual_seed(0)
    model = auto_class.from_config(config, dtype=torch.float32)
    torch.nn.init.normal_(model.get_input_embeddings().weight, std=0.02)  # the padding's row of zeros is a word here
    make_generation_config_saveable(model)
    model.save_pretrained(folder)
    if not logits_of(auto_class.from_pretrained(folder)).isfinite().all():
        raise ValueError("its logits are not finite")
    build_tokenizer().save_pretrained(folder)
    return auto_class


def logits_of(model):
    import torch

    with torch.no_grad():
        ids = torch.tensor([_IDS])
        return model.eval()(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False).logits


def try_architecture(model_type: str, train) -> tuple[str, str]:
    """In the working folder. Returns the outcome and its cause."""
    from peft import PeftModel

    from finetune_api.protocol.job_file import Holder, JobFile
    from finetune_api.reasons import JobError, gist
    from finetune_api.spec import JobSpec
    from finetune_trainer.export.merging.merge import merge_adapter
    from finetune_trainer.run.folder import RunFolder
    from tests.support.forked_ranks import outcome_of
    from tests.support.tiny_model import pairs, write_jsonl

    try:
        auto_class = write_tiny_config(model_type, Path("model"), few_layers=True)
    except Exception:
        try:
            shutil.rmtree("model", ignore_errors=True)
            auto_class = write_tiny_config(model_type, Path("model"), few_layers=False)
        except Exception as error:
            return NOT_SHRUNK, gist(error, 200)
    write_jsonl(Path("rows.jsonl"), pairs(4))
    spec = {"model": {"uri": "./model"}, "dataset": {"uri": "./rows.jsonl"}, "lora": {}}
    spec |= {"output": {"uri": "./runs", "merge": True}, "compute": {"accelerator": "cpu"}}
    spec |= {"training": {"globalBatchSize": 2, "maxSteps": 2, "learningRate": 0.003}}
    holder, prepared = Holder(owner="uid", attempt=1), []
    job = JobFile(
        name="job",
        run_name="run",
        holder=holder,
        spec=JobSpec.model_validate(spec),
        scratch_dir=str(Path("scratch").absolute()),
    )
    try:
        outcome = outcome_of(train(job, after_prepare=lambda: prepared.append(True)))
        if outcome.failure:
            return CRASHES, outcome.failure.message
        folder = RunFolder(job)
        list(merge_adapter(job, folder.prepared_record(), folder.result(), folder.local / "adapter", Path("merged")))
        before = logits_of(base := auto_class.from_pretrained("model"))
        adapted = logits_of(PeftModel.from_pretrained(base, folder.local / "adapter"))
        moved, error = (
            (each - adapted).abs().max() for each in (before, logits_of(auto_class.from_pretrained("merged")))
        )
        return (
            (TRAINS, "")
            if error < moved / 20
            else (CRASHES, f"the adapter moves {moved}, and the merge is off by {error}")
        )
    except Exception as error:
        return REFUSED if isinstance(
            error, JobError
        ) and not prepared else CRASHES, f"{type(error).__name__}: {gist(error, 300)}"


def main() -> None:
    os.environ |= QUIET | {"HF_HUB_OFFLINE": "1"}  # before the libraries load
    import transformers
    from transformers.models.auto import modeling_auto

    from tests.support.forked_ranks import forked_ranks

    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    offered = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES | modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    outcomes = defaultdict(list)
    with forked_ranks() as train:
        for model_type in sys.argv[1:] or sorted(offered):
            os.chdir(folder := tempfile.mkdtemp())
            outcome, cause = try_architecture(model_type, train)
            outcomes[outcome].append(model_type)
            print(json.dumps([model_type, outcome, cause]), flush=True)
            os.chdir("/")
            shutil.rmtree(folder)
    print(", ".join(f"{len(outcomes[each])} {each}" for each in (TRAINS, REFUSED, CRASHES, NOT_SHRUNK)))
    sys.exit(bool(outcomes[CRASHES]))


if __name__ == "__main__":
    main()
