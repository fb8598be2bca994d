"""Intel's Gaudi cards."""

import json
from typing import Any

from finetune_api.protocol.job_file import JobFile
from finetune_api.reasons import JobError, Reason
from finetune_api.spec import JobSpec
from finetune_trainer.devices import DeviceSupport

# A lazy graph holds every weight that was gathered for it, so it is cut short.
_WITH_SHARDED_WEIGHTS = {"PT_HPU_MAX_COMPOUND_OP_SIZE": "10", "DEEPSPEED_HPU_ZERO3_SYNC_MARK_STEP_REQUIRED": "1"}


class GaudiSupport(DeviceSupport):
    adamw = "adamw_torch"
    error_texts = (
        (Reason.DEVICE_OUT_OF_MEMORY, r"PT_DEVMEM Allocation failed", ""),
        (
            Reason.DEVICE_UNAVAILABLE,
            r"Device acquire failed|synStatus=8 ",
            "Check the node's driver and device plugin, and that the image fits them.",
        ),
        (
            Reason.CRASHED,
            r"Graph compile failed",
            "Gaudi's compiler refused an operation. Try compute.gaudiMode eager, then compute.attention eager.",
        ),
        (
            Reason.DEVICE_ERROR,
            r"Device critical error",
            "If it comes again on the same node, drain that node and have its device checked.",
        ),
    )

    def environment(self, job: JobFile) -> dict[str, str]:
        """Habana's bridge reads its mode as torch loads."""
        mode = {"DS_ACCELERATOR": "hpu", "PT_HPU_LAZY_MODE": "1" if job.spec.compute.gaudi_mode == "lazy" else "0"}
        return mode | (_WITH_SHARDED_WEIGHTS if job.plan and job.plan.layout.shards_weights else {})

    def check_arguments(self, spec: JobSpec) -> None:
        for section, arguments in spec.extra_args_by_section.items():
            for name, value in arguments.items():
                if name.startswith("torch_compile") and value:
                    field = f"{section}.extraArgs.{name}"
                    message = f"{field} is {json.dumps(value)}: set compute.gaudiMode: compile instead."
                    raise JobError(Reason.INVALID_SPEC, message)

    def check_model(self, spec: JobSpec, skeleton: Any) -> None:
        from finetune_trainer.devices.gaudi.model import uses_fused_attention

        uses_fused_attention(spec, skeleton)


SUPPORT = GaudiSupport()
