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
    """The collector would walk a million lasting objects again and again, for a fifth of the time."""
    loaded = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > loaded:
            gc.freeze()
        gc.enable()


def choose_libraries(spec: JobSpec, *, stored_quantized: bool) -> None:
    """TRL and PEFT load these wherever they are installed. Code of the user's own may need them."""
    has_own_code = spec.model.trust_remote_code or spec.grpo or (spec.evaluation and spec.evaluation.code_uris)
    is_quantized = stored_quantized or spec.model.quantization != "none"
    if has_own_code or is_quantized or spec.training.optimizer != "adamw":
        import_bitsandbytes()
    else:
        hide("bitsandbytes")
    if not has_own_code:
        for tracker in ("mlflow", "wandb"):  # they have a process of their own
            hide(tracker)


def hide(package: str) -> None:
    """From now on it looks as if it were not installed."""
    sys.modules.setdefault(package, None)  # type: ignore[arg-type]


def import_bitsandbytes() -> None:
    """Before PEFT does. On some CPUs it fetches native code from the Hub as it loads, which nothing here uses."""
    earlier = {"kernels": sys.modules["kernels"]} if "kernels" in sys.modules else {}
    sys.modules["kernels"] = None  # type: ignore[assignment]
    try:
        logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
        logging.getLogger("bitsandbytes.autograd").setLevel(logging.ERROR)  # it warns of every cast to fp16
        importlib.import_module("bitsandbytes")
    finally:
        del sys.modules["kernels"]
        sys.modules.update(earlier)
