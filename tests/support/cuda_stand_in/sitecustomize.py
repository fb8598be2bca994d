"""With this folder on PYTHONPATH, every Python process has a CPU that claims to be an H100.

torch.cuda answers questions as that card would, and transformers picks its kernels for one. Tensors stay on the CPU,
nccl is gloo, the flash kernel is plain arithmetic, and fp16 goes through the CPU's autocast and the real loss scalers
of torch and DeepSpeed.

There is no route out either. A look-up or a connection that would leave the machine fails, and is noted in the file
that CUDA_STAND_IN_ESCAPES names.
"""

import errno
import functools
import importlib.util
import os
import socket
import sys
from pathlib import Path
from types import SimpleNamespace

CARD = SimpleNamespace(name="NVIDIA H100 80GB HBM3", major=9, minor=0, total_memory=80 * 2**30)
_HERE = (None, "", "localhost", "127.0.0.1", "::1", "::", "0.0.0.0", socket.gethostname())

os.environ.update(ACCELERATE_BYPASS_DEVICE_MAP="true", ACCELERATE_TORCH_DEVICE="cpu", DS_ACCELERATOR="cpu")


def _refuse_the_outside(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in _HERE:
        with Path(os.environ.get("CUDA_STAND_IN_ESCAPES", os.devnull)).open("a") as escapes:
            print(host, *sys.orig_argv, file=escapes)
        raise OSError(errno.ENETUNREACH, os.strerror(errno.ENETUNREACH))


def _after(owner, method, change):
    plain = getattr(owner, method)

    @functools.wraps(plain)
    def changed(self, *arguments, **options):
        plain(self, *arguments, **options)
        change(self)

    setattr(owner, method, changed)


def _device(module):
    """The trainer alone is told that CUDA is available, since Trainer would then move tensors there."""
    import flash_on_a_cpu  # noqa: F401

    torch = module.torch
    vars(torch.cuda).update(
        get_device_capability=lambda device=None: (CARD.major, CARD.minor),
        get_device_properties=lambda device=None: CARD,
        get_device_name=lambda device=None: CARD.name,
        get_arch_list=lambda: ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"],
        is_bf16_supported=lambda including_emulation=True: True,
        mem_get_info=lambda device=None: (CARD.total_memory, CARD.total_memory),
        max_memory_allocated=lambda device=None: 2**20,
        set_device=lambda device: None,
        synchronize=lambda device=None: None,
    )
    init_process_group = torch.distributed.init_process_group
    torch.distributed.init_process_group = lambda backend, **options: init_process_group("gloo", **options)


def _gpu(module):
    torch, plain = module.torch, module.Gpu.__init__

    def init(self, spec, local_rank):
        from unittest.mock import patch

        with (
            patch.multiple(torch.cuda, is_available=lambda: True, device_count=lambda: 8),
            patch.object(torch.version, "cuda", "13.0"),
        ):
            plain(self, spec, local_rank)
        self.name = os.environ["ACCELERATE_TORCH_DEVICE"]

    module.Gpu.__init__ = init


def _training_arguments(module):
    plain = module.TrainingArguments.__post_init__

    def post_init(self):
        self.use_cpu = True
        plain(self)

    module.TrainingArguments.__post_init__ = post_init


def _accelerator(module):
    def scale_the_loss(self):
        """As accelerate does on every device but a CPU."""
        if self.mixed_precision == "fp16" and self.distributed_type != "DEEPSPEED":
            self.native_amp, self.scaler = True, module.torch.amp.GradScaler("cpu")

    _after(module.Accelerator, "__init__", scale_the_loss)


_CHANGES = {
    "finetune_trainer.devices.device": _device,
    "finetune_trainer.devices.cuda.device": _gpu,
    "transformers.training_args": _training_arguments,
    "transformers.integrations.hub_kernels": lambda module: vars(module).update(get_device_type=lambda *_: "cuda"),
    "accelerate.accelerator": _accelerator,
    "deepspeed.accelerator.cpu_accelerator": lambda module: setattr(
        module.CPU_Accelerator, "is_fp16_supported", lambda self: True
    ),
}


class _ChangeOnImport:
    """Nothing is imported early, since what the libraries find as they load is a part of what is tested."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        if not (change := _CHANGES.pop(name, None)):
            return None
        spec = importlib.util.find_spec(name)
        load = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (load(module), change(module))
        return spec


sys.addaudithook(_refuse_the_outside)
sys.meta_path.insert(0, _ChangeOnImport)
