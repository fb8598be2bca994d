"""Errors whose words are also those of another fault, as torch, NCCL, Gloo, Triton and DeepSpeed put them."""

import pytest

from finetune_trainer.process.diagnosis import failure_of

NCCL = (
    "NCCL error in: NCCLUtils.cpp:93, unhandled system error (run with NCCL_DEBUG=INFO for details), NCCL version "
    "2.29.7\nncclSystemError: System call (e.g. socket, malloc) or external library call failed or device error. \n"
    "Last error:\n"
)
REMOTE = "NCCL error: remote process exited or there was a network error\nncclRemoteError: A call failed\nLast error:\n"
SEGMENT = "Error while creating shared memory segment /dev/shm/nccl-a1B2c3 (size 9637888)"
# By the reason, and a part of the cure.
TEXTS = {
    ("CommunicationError", "/dev/shm is too small"): [
        f"{NCCL}{SEGMENT}, error: No space left on device (28)",
        f"{NCCL}{SEGMENT}",
        f"{NCCL}Error: failed to extend /dev/shm/nccl-a1B2c3 to 9637892 bytes, error: No space left on device (28)",
        "unable to write to file </torch_18692_1954506624_0>: No space left on device (28)",
        "unable to allocate shared memory(shm) for file </torch_71_22_3>: No space left on device (28)",
        "DataLoader worker (pid 7) is killed by signal: Bus error. It is possible that dataloader's workers are out "
        "of shared memory.",
    ],
    ("CommunicationError", "locked memory"): [
        f"{NCCL}Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory",
        f"{NCCL}Call to ibv_create_cq failed with error Cannot allocate memory",
        f"{NCCL}NET/OFI Unable to register memory (type = 1) for device 0. RC: -12, Error: Cannot allocate memory",
    ],
    ("CommunicationError", "holds port 8790 or 29500"): [
        "The server socket has failed to listen on any local network address. port: 29500, useIpv6: false, code: -98, "
        "name: EADDRINUSE, message: address already in use",
        "[Errno 98] Address already in use",
    ],
    ("CommunicationError", "names no interface"): [
        "[enforce fail at gloo/transport/tcp/device.cc:84] ifa != nullptr. Unable to find address for: eth9",
        f"{NCCL}Bootstrap : no socket interface found",
    ],
    ("CommunicationError", "NCCL_NET"): [f"{NCCL}Failed to initialize any NET plugin"],
    ("CommunicationError", "on every port"): [
        "Gloo connectFullMesh failed with [gloo/transport/tcp/pair.cc:152] timed out connecting: SO_ERROR: Connection "
        "refused, remote=[127.0.1.1]:4242",
        f"{REMOTE}socketPollConnect: connect to 10.0.0.2<41235> returned No route to host, exceeded error retry count",
    ],
    ("PeerLost", "RDMA network"): [
        f"{REMOTE}NET/IB: Got completion from peer 10.0.0.2<41235> with status=IBV_WC_RETRY_EXC_ERR(12) opcode=0"
    ],
    ("PeerLost", "another rank"): [
        "Gloo connectFullMesh failed with [gloo/transport/tcp/pair.cc:547] Connection closed by peer [10.0.0.2]:4242"
    ],
    ("DeviceOutOfMemory", ""): [
        "CUDA driver error: out of memory",
        "Triton Error [CUDA]: out of memory",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "cusolver error: CUSOLVER_STATUS_ALLOC_FAILED, when calling `cusolverDnCreate(handle)`",
        "Error out of memory at line 380 in file /src/csrc/pythonInterface.cpp",
        f"{NCCL}Cuda failure 'out of memory'",
        f"{NCCL}Failed to CUDA calloc async 6291456 bytes",
    ],
    ("PodOutOfMemory", ""): [
        "unable to mmap 4976698672 bytes from file <model.safetensors>: Cannot allocate memory (12)",
        "memory allocation of 8589934592 bytes failed",
        f"{NCCL}Failed to CUDA host alloc 2147483648 bytes",
    ],
    ("Diverged", "training.precision"): [
        "Current loss scale already at minimum - cannot decrease scale anymore. Exiting run.",
        "probability tensor contains either `inf`, `nan` or element < 0",
    ],
    ("DeviceUnavailable", "cudaVersion"): [
        "Error 803: system has unsupported display driver / cuda driver combination",
        "CUDA error: the provided PTX was compiled with an unsupported toolchain.",
        "libcuda.so.1: cannot open shared object file: No such file or directory",
    ],
    ("DeviceUnavailable", "slices of one GPU"): [
        f"{NCCL}Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1000",
        f"{NCCL}Multiple Ranks are using the same GPU/Partition.",
    ],
    ("DeviceError", "Fabric Manager"): [f"{NCCL}Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152"],
    ("DeviceError", "drain"): ["CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error"],
    ("DiskFull", "output.uri"): ["[Errno 28] No space left on device: '/mnt/finetune/claims/runs/optimizer.pt'"],
    ("Crashed", "Its log"): ["out of resource: shared memory, Required: 131072, Hardware limit: 101376."],
}


@pytest.mark.parametrize(("text", "reason", "cure"), [(text, *key) for key, texts in TEXTS.items() for text in texts])
def test_an_error_gets_its_own_reason_and_cure(text, reason, cure):
    failure = failure_of(RuntimeError(text), rank=3)
    assert failure.reason == reason
    assert cure in failure.message
