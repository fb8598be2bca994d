"""The model card's section on servers: the commands with which they answer as the model was scored."""

import shlex
from collections.abc import Iterator

from finetune_api.base import Json
from finetune_api.harmless_text import one_line
from finetune_api.protocol.job_file import JobFile
from finetune_api.spec.uris import parse_uri
from finetune_trainer.export.adapter_form import VLLM_RANKS, largest_rank, why_servers_need_it_merged
from finetune_trainer.export.base_files import base_model_name
from finetune_trainer.run.records import RunRecord

# vLLM ignores do_sample, and samples at a temperature of 1 unless it is given one.
_GREEDILY = """--override-generation-config '{"temperature": 0}'"""
_ABOUT_SAMPLING = "The temperature of 0 makes it answer greedily, as an evaluation does. A request may set another."


def how_to_serve_a_model() -> Iterator[str]:
    yield f"In this folder:\n\n```sh\nvllm serve . --served-model-name tuned {_GREEDILY}\n```"
    yield _ABOUT_SAMPLING
    yield "`ollama create NAME`, run in this folder, imports it with the Modelfile."


def how_to_serve_an_adapter(job: JobFile, record: RunRecord, config: Json) -> Iterator[str]:
    """`config` is its adapter_config.json."""
    is_quantized = job.spec.model.quantization != "none"
    # An earlier release noted no cause.
    if cause := record.facts.needs_merging or why_servers_need_it_merged(
        config, [], is_quantized=is_quantized, is_for_text_alone=False
    ):
        yield (
            f"This adapter {cause}, so vLLM and llama.cpp refuse it, or answer otherwise than was scored. Serve the "
            "merged model instead, which is `model/` in the run's folder. If that has none, set `output.merge`."
        )
        return
    uri, rank = parse_uri(record.model.uri), next(each for each in VLLM_RANKS if each >= largest_rank(config))
    name = base_model_name(job, record.model) if uri.scheme == "hf" or uri.is_mounted else "path/to/the/base"
    base = one_line(shlex.quote(name)) + f" --revision {record.model.fingerprint}" * (uri.scheme == "hf")
    lines = [
        f"vllm serve {base}",
        f"--enable-lora --max-lora-rank {rank} --lora-modules tuned=.",
        f"--tokenizer . --generation-config . {_GREEDILY}",
    ]
    command = " \\\n  ".join(lines)
    yield f"In this folder:\n\n```sh\n{command}\n```"
    yield f"Ask for the model `tuned`: under its own name, the base model answers alone. {_ABOUT_SAMPLING}"
