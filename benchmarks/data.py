"""Prepare's time and memory by the number of rows, beside TRL's own preparation of the same rows.

Each runs in a process of its own, from the JSON Lines file to tokenized rows on disk. Loading the libraries and the
tokenizer is not timed. "split" also holds out 1% of the rows, for which it finds the copies among all.
"""

import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_DATASETS_DISABLE_PROGRESS_BARS": "1"}

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RUNS = [("ours", 100_000), ("trl", 100_000), ("ours", 1_000_000), ("split", 100_000), ("split", 1_000_000)]


def write_rows(path: Path, count: int) -> None:
    choose = random.Random(0)
    words = [
        word for word in (Path(__file__).parents[1] / "examples/quickstart.yaml").read_text().split() if word.isalpha()
    ]
    with path.open("w") as file:
        for _ in range(count):
            question, answer = (" ".join(choose.choices(words, k=choose.randint(10, 50))) for _ in range(2))
            row = {
                "prompt": [{"role": "user", "content": question}],
                "completion": [{"role": "assistant", "content": answer}],
            }
            print(json.dumps(row), file=file)


def ours(rows: Path, folder: Path, held_out: dict[str, float] | None = None) -> tuple[float, int]:
    from transformers import AutoTokenizer

    from finetune_api.protocol.job_file import Holder, JobFile
    from finetune_api.spec import JobSpec
    from finetune_trainer.data.readers.sources import open_sources
    from finetune_trainer.data.tokens.encoding import Encoder
    from finetune_trainer.prepare.rows.preparation import RowPreparation
    from finetune_trainer.runtime.channel import AgentChannel

    uris = {"model": f"hf://{MODEL}", "dataset": str(rows), "output": str(folder)}
    fields = {field: {"uri": uri} for field, uri in uris.items()}
    spec = JobSpec.model_validate(fields | {"dataset": fields["dataset"] | {"eval": held_out}})
    job = JobFile(name="bench", run_name="bench", holder=Holder(owner="bench", attempt=0), spec=spec)
    (folder / "job.json").write_text(json.dumps(job.to_json()))
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    began = time.perf_counter()
    encoder = Encoder(tokenizer, spec.dataset, 2048)
    prepared = RowPreparation(spec, encoder, folder, AgentChannel(folder, folder, os.getpid())).run(*open_sources(job))
    return time.perf_counter() - began, prepared.train.tokens + prepared.eval.tokens


def trl(rows: Path, folder: Path) -> tuple[float, int]:
    import pyarrow.compute
    from datasets import Dataset
    from transformers import AutoModelForCausalLM, AutoTokenizer
    from trl import SFTConfig, SFTTrainer

    model, tokenizer = AutoModelForCausalLM.from_pretrained(MODEL), AutoTokenizer.from_pretrained(MODEL)
    config = SFTConfig(output_dir=str(folder), use_cpu=True, bf16=False, max_length=2048, report_to="none")
    began = time.perf_counter()
    dataset = Dataset.from_json(str(rows), cache_dir=str(folder))
    prepared = SFTTrainer(model, config, train_dataset=dataset, processing_class=tokenizer).train_dataset
    seconds = time.perf_counter() - began
    return seconds, pyarrow.compute.sum(pyarrow.compute.list_value_length(prepared.data["input_ids"])).as_py()


PREPARERS = {"ours": ours, "split": partial(ours, held_out={"fraction": 0.01}), "trl": trl}


def main() -> None:
    print("| Who | Rows | Tokens | Seconds | Rows a second | Peak memory |\n|---|---|---|---|---|---|")
    for who, count in RUNS:
        with tempfile.TemporaryDirectory() as folder:
            write_rows(Path(folder, "rows.jsonl"), count)
            output = subprocess.check_output([sys.executable, "-m", __spec__.name, who, folder])
        seconds, tokens, peak = json.loads(output.splitlines()[-1])
        print(
            f"| {who} | {count:,} | {tokens:,} | {seconds:.1f} | {count / seconds:,.0f} | {peak / 1e9:.2f} GB |",
            flush=True,
        )


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        measured = PREPARERS[sys.argv[1]](Path(sys.argv[2], "rows.jsonl"), Path(sys.argv[2]))
        print(json.dumps([*measured, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024]))
