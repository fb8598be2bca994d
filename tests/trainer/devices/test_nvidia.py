"""What a pod says of GPUs that it cannot use, of the memory that it may use, and of NCCL's links."""

import os
from datetime import timedelta
from types import SimpleNamespace

import pytest
import torch
from torch.distributed import distributed_c10d
from transformers import TrainingArguments

from finetune_api.quantities import GIB
from finetune_api.reasons import JobError
from finetune_api.status.plan import Layout
from finetune_operator.planning.deepspeed_input import merged
from finetune_trainer.devices import transport
from finetune_trainer.devices.cuda import driver as nvidia
from finetune_trainer.devices.cuda.driver import Driver
from finetune_trainer.devices.device import open_device
from finetune_trainer.devices.group import DISTRIBUTED_TIMEOUT, Group
from finetune_trainer.devices.transport import NcclLog, nccl_transport, slow_network
from finetune_trainer.engines import engine_of
from finetune_trainer.methods.trl_config import config_on_a_cpu
from tests.support.preferences import DPO, GRPO

KERNELS = {"13.0": ["sm_75", "sm_80", "sm_90", "sm_100", "sm_120"], "12.6": ["sm_50", "sm_60", "sm_70", "sm_90"]}
CURRENT = Driver("580.65.06", 13000)


@pytest.fixture
def node(monkeypatch):
    def build(driver=CURRENT, gpus=0, cuda="13.0", card=("H100", (9, 0)), memory=None):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(nvidia, "find_driver", lambda: driver)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        answers = {
            "is_available": gpus > 0,
            "device_count": gpus,
            "get_device_name": card[0],
            "get_device_capability": card[1],
            "get_arch_list": KERNELS.get(cuda),
            "is_bf16_supported": True,
            "set_device": None,
            "mem_get_info": memory,
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)

    return build


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"driver": Driver("550.54.15", 12040)}, r"550.54.15 \(up to CUDA 12.4\).*cudaVersion to 12.*driver 580"),
        ({"driver": Driver("470.82", 11040), "cuda": "12.6"}, r"470.82 .* too old. Upgrade it\. .*driver 525"),
        ({"driver": Driver("580.65.06")}, "580.65.06, but its library libcuda.so.1 is not in the pod.*driver 580"),
        ({"driver": Driver(None)}, "No NVIDIA driver was found.*driver 580"),
        ({"driver": Driver("580.65.06", 13000, 802, "system not yet initialized")}, "error 802.*Fabric Manager"),
        ({"gpus": 1}, "devicesPerNode is 2, but NVIDIA driver 580.65.06 .* shows 1 of its GPUs"),
        ({"gpus": 2, "card": ("V100", (7, 0))}, "V100, under NVIDIA driver 580.*capability 7.0.*cudaVersion to 12"),
        ({"gpus": 2, "card": ("B200", (10, 0)), "cuda": "12.6"}, "cudaVersion to 13, which needs driver 580"),
        ({"cuda": None}, "built without CUDA"),
    ],
)
def test_a_gpu_that_cannot_be_used_names_the_driver_found_and_the_one_needed(node, state, words):
    node(**state)
    with pytest.raises(JobError, match=words, check=lambda error: error.reason == "DeviceUnavailable"):
        nvidia.check_gpus(2)


@pytest.mark.parametrize(
    "line",
    [
        "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.15  Tue Mar  5 22:23:56 UTC 2024",
        "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  550.54.15  Release Build",
    ],
)
def test_the_drivers_version_is_read_from_either_kernel_module(tmp_path, monkeypatch, line):
    (tmp_path / "version").write_text(f"{line}\nGCC version:  gcc version 12.3.0\n")
    monkeypatch.setattr(nvidia, "_KERNEL_MODULE", tmp_path / "version")
    assert nvidia.find_driver().version == "550.54.15"


@pytest.mark.parametrize(("free", "measured"), [(47.4, 48), (7.5, 7.5)], ids=["alone", "a sixth under MPS"])
def test_a_shared_card_is_measured_by_its_share(node, job_file, free, measured):
    node(gpus=1, card=("L40S", (8, 9)), memory=(int(free * GIB), 48 * GIB))
    assert open_device(job_file(compute={"accelerator": "nvidia"}).spec, 0).memory_bytes() == measured * GIB


@pytest.mark.parametrize(
    ("links", "expected"),
    [
        (["via P2P/CUMEM"], "P2P"),
        (["via P2P/IPC", "via SHM/direct/direct"], "P2P, SHM"),
        (["via P2P/CUMEM", "[send] via NET/IB/2/GDRDMA"], "IB"),
        (["[receive] via NET/Socket/0"], "Socket"),
        (["[send] via NET/AWS Libfabric/0(1)/GDRDMA"], "AWS Libfabric"),
        ([], "NCCL"),
    ],
)
@pytest.mark.parametrize("users", [{}, {"NCCL_DEBUG": "INFO"}, {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_FILE": "nccl.%p"}])
def test_the_transport_is_read_wherever_nccl_logs(tmp_path, monkeypatch, links, expected, users):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(transport, "os", SimpleNamespace(environ=(variables := dict(users)), getpid=os.getpid))
    log = NcclLog(tmp_path / "own", tmp_path / "output")
    lines = "".join(f"pod:7:7 [0] NCCL INFO Channel 00/0 : 0[0] -> 8[0] {link}\n" for link in links)
    (tmp_path / variables.get("NCCL_DEBUG_FILE", "output").replace("%p", str(os.getpid()))).write_text(lines)
    assert nccl_transport(log.links()) == expected
    assert variables["NCCL_DEBUG"] == "INFO"


def test_tcp_between_nodes_is_warned_of_with_the_cure_for_that_node(tmp_path, monkeypatch):
    monkeypatch.setattr(transport, "_RDMA_CARDS", tmp_path)
    monkeypatch.setattr(transport, "_RDMA_DEVICE_FILES", tmp_path / "dev")
    (port := tmp_path / "mlx5_0/ports/1").mkdir(parents=True)
    (port / "state").write_text("1: DOWN\n")
    assert "sees no RDMA card" in slow_network("Socket", 16).message
    (port / "state").write_text("4: ACTIVE\n")
    assert slow_network("IB", 16) is None
    warning = slow_network("Socket", 16)
    assert warning.reason == "SlowNetwork"
    assert "16 nodes over TCP" in warning.message
    assert "The node has mlx5_0, but the pod has no" in warning.message


def test_a_group_that_deepspeed_makes_with_no_timeout_has_ours(monkeypatch, job_file):
    for name, value in {
        "RANK": 0,
        "LOCAL_RANK": 0,
        "WORLD_SIZE": 1,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": 0,
    }.items():
        monkeypatch.setenv(name, str(value))
    for name in ("default_pg_timeout", "default_pg_nccl_timeout"):
        monkeypatch.setattr(distributed_c10d, name, timedelta(minutes=10))
    Group(open_device(job_file().spec, 0), engine_of(Layout.of(0, 1)).join)
    try:
        clone = torch.distributed.new_group(ranks=[0])
        assert clone._get_backend(torch.device("cpu")).options._timeout == DISTRIBUTED_TIMEOUT
        assert distributed_c10d._get_default_timeout("nccl") == DISTRIBUTED_TIMEOUT
    finally:
        torch.distributed.destroy_process_group()


def test_a_gpus_process_never_uses_cudnns_attention(node, job_file):
    node(gpus=1)
    torch.backends.cuda.enable_cudnn_sdp(True)
    open_device(job_file(compute={"accelerator": "nvidia"}).spec, 0)
    assert not torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize("method", [{}, DPO, GRPO], ids=["sft", "dpo", "grpo"])
@pytest.mark.parametrize(("asked", "multiple"), [({}, None), ({"pad_to_multiple_of": 8}, 8)])
def test_rows_are_padded_on_an_h100_only_as_the_job_asks(node, job_file, here, monkeypatch, method, asked, multiple):
    node()
    monkeypatch.setattr(TrainingArguments, "device", torch.device("cuda"))
    monkeypatch.setattr(TrainingArguments, "world_size", 1)
    config = config_on_a_cpu(job_file(**merged(method, {"training": {"extraArgs": asked}})).spec, 1, here)
    assert type(config)(use_cpu=True, bf16=False).pad_to_multiple_of == "auto"  # which TRL's trainer takes as 128
    assert config.pad_to_multiple_of == multiple
