"""A model's own code that misbehaves on cue, which is how a user could bring a fault into a run.

FAULT lists `kind:rank:pass`, where `pass` counts this process's training forward passes. A file `fault` in the folder
CUES does the same, but strikes once. While CUES has a file `slow`, each pass takes its number of seconds more.
SAVE_SECONDS slows every save. Each token of a micro batch holds BYTES_PER_TOKEN more than any plan can know of.
"""

import errno
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import torch
from transformers import LlamaForCausalLM


class FaultyLlama(LlamaForCausalLM):
    def __init__(self, config):
        super().__init__(config)
        self.passes = 0
        self.model.norm.register_forward_hook(self._after_a_pass)

    def state_dict(self, *arguments, **options):
        if self.passes:
            time.sleep(float(os.environ.get("SAVE_SECONDS", "0")))
        return super().state_dict(*arguments, **options)

    def _after_a_pass(self, module, inputs, output):
        if not module.training:
            return output
        self.passes += 1
        cues = Path(os.environ.get("CUES", "/nonexistent"))
        with suppress(FileNotFoundError):
            time.sleep(float((cues / "slow").read_text()))
        torch.ones(output.shape[:2].numel() * int(os.environ.get("BYTES_PER_TOKEN", "0")), dtype=torch.uint8)
        cue = cues / "fault"
        try:
            faults = os.environ.get("FAULT") or cue.read_text()
        except FileNotFoundError:
            return output
        for kind, rank, first_pass in (fault.split(":") for fault in faults.split()):
            if rank == os.environ["RANK"] and self.passes >= int(first_pass):
                cue.unlink(missing_ok=True)
                return _strike(kind, output)
        return output


def _strike(kind, output):
    if kind == "crash":
        raise RuntimeError(f"the model broke on purpose {os.environ.get('HF_TOKEN', '')}")
    if kind == "disk":
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if kind == "oom":
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
    if kind == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if kind == "term":
        os.kill(os.getpid(), signal.SIGTERM)
    if kind == "hang":
        time.sleep(10**6)
    if kind == "hog":
        with Path("/dev/zero").open("rb") as zeros:  # reading counts as work, so a slow machine does not stall
            hoard = [zeros.read(2**25) for _ in range(256)]  # 8 GiB
        assert hoard
    return output * float("nan") if kind == "nan" else output
