"""Loads the libraries quickly, which is most of a restart."""

import gc
import importlib
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from finetune_api.spec import JobSpec


@contextmanager
def importing() -> Iterator[None]:
    """Pauses garbage collection, which would spend a fifth of the imports' time on objects that all stay."""
    loaded = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > loaded:
            gc.freeze()
        gc.enable()


def has_own_code(spec: JobSpec) -> bool:
    """Whether the job runs code that may import anything."""
    return bool(spec.model.trust_remote_code or spec.grpo or (spec.evaluation and spec.evaluation.code_uris))


def choose_libraries(spec: JobSpec, *, stored_quantized: bool) -> None:
    """Hides the libraries that the job does not need, since TRL and PEFT load them wherever they are installed."""
    is_quantized = stored_quantized or spec.model.quantization != "none"
    if has_own_code(spec) or is_quantized or spec.training.optimizer != "adamw":
        import_bitsandbytes()
    else:
        hide("bitsandbytes")
    if not has_own_code(spec):
        for tracker in ("mlflow", "wandb"):  # they have a process of their own
            hide(tracker)


def hide(package: str) -> None:
    """Makes a package look as if it were not installed, unless it is loaded already."""
    sys.modules.setdefault(package, None)  # type: ignore[arg-type]


def import_bitsandbytes() -> None:
    """Loads and patches bitsandbytes. Call it before importing PEFT, or it may fetch native code from the Hub."""
    from finetune_trainer.patches.bitsandbytes import fix_cpu_dequantization

    earlier = {"kernels": sys.modules["kernels"]} if "kernels" in sys.modules else {}
    sys.modules["kernels"] = None  # type: ignore[assignment]
    try:
        logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
        logging.getLogger("bitsandbytes.autograd").setLevel(logging.ERROR)  # it warns of every cast to fp16
        importlib.import_module("bitsandbytes")
    finally:
        del sys.modules["kernels"]
        sys.modules.update(earlier)
    fix_cpu_dequantization()
