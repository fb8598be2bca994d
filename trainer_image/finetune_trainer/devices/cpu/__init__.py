"""The host's own processors."""

from finetune_api.protocol.job_file import JobFile
from finetune_api.quantities import GIB
from finetune_trainer.devices import DeviceSupport

_ENVIRONMENT = {
    "DS_ACCELERATOR": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "ACCELERATE_TORCH_DEVICE": "cpu",  # it would move the model to "cpu:0", which copies it
    # glibc would hand each large tensor back to the kernel, and fault its pages in again for the next micro batch.
    "MALLOC_MMAP_THRESHOLD_": str(GIB),
    "MALLOC_TRIM_THRESHOLD_": str(1024 * GIB),
    # One heap, with no cached scraps between the tensors, so that what one frees the next can use.
    "MALLOC_ARENA_MAX": "1",
    "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0",
    # oneDNN and torch would each keep 1,024 kernels, made for one length of batch each, which comes to gigabytes.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64",
    "LRU_CACHE_CAPACITY": "64",
}


class CpuSupport(DeviceSupport):
    def environment(self, job: JobFile) -> dict[str, str]:
        # Pods may share a machine's cores, where threads that spin for long starve each other.
        return _ENVIRONMENT | ({"OMP_WAIT_POLICY": "PASSIVE"} if job.peers else {"GOMP_SPINCOUNT": "10000"})


SUPPORT = CpuSupport()
