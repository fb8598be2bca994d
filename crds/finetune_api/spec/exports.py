"""The forms in which a result goes to a server: quantized files, and a container image."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from finetune_api.base import SpecPart, rule, rules
from finetune_api.spec.fields import ObjectName

Format = Literal["gguf", "fp8"]
GGUF: Format = "gguf"
FP8: Format = "fp8"
MAX_EXPORTS = 4
# From the smallest up, each with the most bytes that it takes for a weight.
QUANTIZATIONS = {"q4_k_m": 0.8, "q8_0": 1.1, "f16": 2.0}
USUAL_QUANTIZATION = "q8_0"
SERVER_CONTEXT_TOKENS = 8192  # for all the rows that an export answers at once, unless one alone needs more
_HOST = r"([a-z0-9][-a-z0-9]*([.][-a-z0-9]+)+(:[0-9]+)?|[a-z0-9][-a-z0-9]*:[0-9]+)"


class Export(SpecPart):
    """A copy of the tuned model in a server's own format."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            rule(
                "self.format == 'gguf' || !has(self.quantization) || self.quantization == 'auto'",
                "quantization is only for the format gguf; remove it",
            )
        )
    )

    format: Format
    """The file format: gguf for llama.cpp and Ollama, or fp8 for vLLM."""
    quantization: Literal["auto", "q4_k_m", "q8_0", "f16"] = "auto"
    """How a GGUF file's weights are stored. auto takes the smallest of the others that passes evaluation.gate, or q8_0
    if the gate has no rule on answers."""


class RegistrySecret(SpecPart):
    name: ObjectName
    """A Secret of the type kubernetes.io/dockerconfigjson in the job's namespace, as for imagePullSecrets."""


class ModelImage(SpecPart):
    """A container image that holds a result's files under /models."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            rule(
                f"self.repository.matches('^{_HOST}(/[a-z0-9][-a-z0-9._]*)+$')",
                "repository %s must be like registry.example.com/team/name: in lower case, with no tag or https://",
                "self.repository",
            )
        )
    )

    repository: Annotated[str, Field(max_length=255)]
    """The repository to push to, with its registry and without a tag, such as registry.example.com/team/support."""
    of: Literal["model", "adapter", "gguf", "fp8"] = "model"
    """What the image holds: the whole model with any adapter merged in, the adapter, or the first of output.exports
    that has this format."""
    secret: RegistrySecret | None = None
    """A Secret with credentials that may push to the repository."""


def export_name(format: str, quantization: str | None) -> str:
    return f"{format}-{quantization}" if quantization else format


def export_folder(name: str) -> str:
    """Its place in the run folder."""
    return f"exports/{name}"
