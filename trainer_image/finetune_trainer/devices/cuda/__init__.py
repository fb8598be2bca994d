"""NVIDIA's GPUs."""

from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import Reason
from finetune_trainer.devices import DeviceSupport

_ERROR_TEXTS = (
    (  # CUDA refuses pinned memory of the host in the same words as its own
        Reason.POD_OUT_OF_MEMORY,
        r"out of memory[\s\S]*(pin_memory|cudaHostAlloc|cudaHostRegister)",
        "It is the host's memory that ran out, not the device's.",
    ),
    (
        Reason.DEVICE_OUT_OF_MEMORY,
        r"CUDA out of memory|(?i:CUDA).{0,30}[:'] ?out of memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation"
        r"|CU[A-Z]+_STATUS_(ALLOC|INTERNAL_ERROR_DEVICE_ALLOCATION)_FAILED|Error out of memory at line"
        r"|Failed to CUDA [mc]alloc",
        "",
    ),
    (
        Reason.DEVICE_UNAVAILABLE,
        r"Found no NVIDIA driver|NVIDIA driver on your system is too old|CUDA driver version is insufficient"
        r"|no CUDA-capable device|No CUDA GPUs are available|no kernel image is available|busy or unavailable"
        r"|system not yet initialized|libcuda\.so\S* cannot (open|found)"
        r"|unsupported display driver|forward compatibility was attempted|compiled with an unsupported toolchain",
        "Check the node's driver and device plugin, and that the image, by the chart's cudaVersion, fits them.",
    ),
    (
        Reason.DEVICE_UNAVAILABLE,
        r"Duplicate GPU detected|Multiple Ranks are using the same GPU",
        "Two ranks were given slices of one GPU, which NCCL cannot join. Use whole GPUs, or one device.",
    ),
    (
        Reason.DEVICE_ERROR,
        r"Failed to bind NVLink SHARP",
        "Restart the node's Fabric Manager, or set NCCL_NVLS_ENABLE=0 in env.",
    ),
    (
        Reason.CRASHED,
        r"device-side assert triggered|an illegal memory access was encountered",
        "Set CUDA_LAUNCH_BLOCKING=1 in env to find the operation at fault.",
    ),
    (
        Reason.DEVICE_ERROR,
        r"uncorrectable (ECC|NVLink) error|unspecified launch failure|GPU has fallen off the bus|GPU is lost"
        r"|CUDA error: unknown error|CUBLAS_STATUS_(EXECUTION_FAILED|INTERNAL_ERROR)"
        r"|CUDA unknown error|Invalid access of peer GPU memory|GPU requires reset",
        "If it comes again on the same node, drain that node and have its device checked.",
    ),
)


class CudaSupport(DeviceSupport):
    error_texts = _ERROR_TEXTS

    def environment(self, job: JobFile) -> dict[str, str]:
        # Micro batches of ever new sizes would fragment fixed segments.
        return {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}


SUPPORT = CudaSupport()
