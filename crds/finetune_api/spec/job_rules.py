"""The rules that span the sections of a spec, in CEL, for the API server and the command alike."""

from pydantic import JsonValue

from finetune_api.base import rule, rules
from finetune_api.catalog.traits import METHODS, PORTABLE_OPTIMIZERS
from finetune_api.spec.exports import FP8, GGUF

_IS_SFT = "!has(self.method) || self.method == 'sft'"


def _formats_rule(exempt: str, test: str, message: str) -> dict[str, JsonValue]:
    def passes(source: str) -> str:
        return f"(!has({source}.format) || {source}.format {test})"

    return rule(
        f"{exempt} || ({passes('self.dataset')} && (!has(self.dataset.eval) || {passes('self.dataset.eval')})"
        f" && (!has(self.dataset.sources) || self.dataset.sources.all(each, {passes('each')})))",
        message,
    )


JOB_RULES = rules(
    rule(
        "!has(self.dataset.teacher) || !has(self.method) || self.method == 'sft'",
        "dataset.teacher writes answers to learn, which only method sft does; remove one of them",
    ),
    rule(
        "has(self.dataset.eval) || !has(self.reporting) || !has(self.reporting.evalEverySteps)",
        "reporting.evalEverySteps has nothing to evaluate; set dataset.eval",
    ),
    rule(
        "has(self.dataset.eval) || !has(self.checkpoints) || !has(self.checkpoints.useBest)"
        " || !self.checkpoints.useBest",
        "checkpoints.useBest needs an eval loss; set dataset.eval",
    ),
    rule(
        "has(self.dataset.eval) || !has(self.evaluation) || (has(self.evaluation.gate)"
        " && size(self.evaluation.gate) == 0 && (!has(self.evaluation.scorers) || size(self.evaluation.scorers) == 0)"
        " && (!has(self.evaluation.suites) || size(self.evaluation.suites) == 0))",
        "evaluation needs held-out rows; set dataset.eval",
    ),
    rule(
        "has(self.dataset.eval) || !has(self.training) || !has(self.training.earlyStopping)",
        "training.earlyStopping needs an eval loss; set dataset.eval",
    ),
    rule(
        "has(self.lora) || !has(self.model.quantization) || self.model.quantization == 'none'",
        "model.quantization freezes the weights, so it needs an adapter; add `lora: {}`",
    ),
    rule(
        "!has(self.model.quantization) || self.model.quantization != '8bit' || !has(self.deepspeed)"
        " || ((!has(self.deepspeed.stage) || self.deepspeed.stage < 3)"
        " && (!has(self.deepspeed.offload) || self.deepspeed.offload != 'all'))",
        "ZeRO-3 cannot split 8bit weights; set model.quantization to 4bit, or use deepspeed.stage 2 or lower",
    ),
    rule(
        "!has(self.output.image) || !has(self.output.image.of) || self.output.image.of != 'adapter' || has(self.lora)",
        "output.image.of is adapter, and the job trains none; add `lora: {}`, or set it to model",
    ),
    *(
        rule(
            f"!has(self.output.image) || !has(self.output.image.of) || self.output.image.of != '{format}'"
            f" || (has(self.output.exports) && self.output.exports.exists(each, each.format == '{format}'))",
            f"output.image.of is {format}, and the job exports none; add `{{format: {format}}}` to output.exports",
        )
        for format in (GGUF, FP8)
    ),
    rule(
        "!has(self.schedule) || self.schedule.matches('^ *(@[a-z]+|[^ =]+( +[^ ]+){4}) *$')",
        'schedule %s needs five fields, such as "0 2 * * *", or a word such as @daily; a time zone goes in timeZone',
        "self.schedule",
    ),
    rule(
        "!has(self.grpo) || !has(self.grpo.tools) || size(self.grpo.tools) == 0 || !has(self.output.exports)"
        " || self.output.exports.all(each, each.format != 'gguf')",
        "a GGUF export cannot be scored with grpo.tools; remove it, or export fp8",
    ),
    rule("has(self.schedule) || !has(self.timeZone)", "timeZone has no times to apply to; set schedule"),
    rule(
        "!has(self.schedule) || !has(self.runName)",
        "schedule gives each run a folder of its own; remove runName, and use output.alias for a fixed path",
    ),
    rule(
        "!has(self.schedule) || !has(self.ttlSecondsAfterFinished)",
        "ttlSecondsAfterFinished would delete the job before its next time; remove it or schedule",
    ),
    rule(
        "!has(self.runName) || !has(self.output.alias) || self.runName != self.output.alias",
        "output.alias and runName would be the same path; change one",
    ),
    rule(
        "!has(self.training) || !has(self.training.precision) || self.training.precision != 'fp16'"
        " || !has(self.compute) || !has(self.compute.accelerator) || self.compute.accelerator == 'nvidia'",
        "training.precision fp16 does not run on compute.accelerator %s; use bf16 or fp32",
        "self.compute.accelerator",
    ),
    rule(
        "!has(self.training) || !has(self.training.optimizer)"
        " || !self.training.optimizer.matches('8bit|^paged_')"
        " || !has(self.compute) || !has(self.compute.accelerator) || self.compute.accelerator != 'gaudi'",
        "training.optimizer %s has no kernels for compute.accelerator gaudi; use adamw",
        "self.training.optimizer",
    ),
    rule(
        "!has(self.compute) || !has(self.compute.minNodes) || !has(self.compute.nodes)"
        " || self.compute.minNodes >= self.compute.nodes || !has(self.training) || !has(self.training.optimizer)"
        f" || self.training.optimizer in {list(PORTABLE_OPTIMIZERS)}"
        " || (has(self.deepspeed) && has(self.deepspeed.stage) && self.deepspeed.stage == 0)",
        "the state of training.optimizer %s cannot be split anew; for compute.minNodes use adamw, or deepspeed.stage 0",
        "self.training.optimizer",
    ),
    rule(
        f"{_IS_SFT} || !has(self.compute) || !has(self.compute.sequenceParallel) || self.compute.sequenceParallel == 1",
        "method %s cannot split a row over devices; remove compute.sequenceParallel",
        "self.method",
    ),
    *(
        rule(
            f"!has(self.{name}) || (has(self.method) && self.method == '{name}')",
            f"{name} is set; add `method: {name}`",
        )
        for name, method in METHODS.items()
        if method.frozen_defaults is not None
    ),
    rule(
        "has(self.grpo) || !has(self.method) || self.method != 'grpo'",
        "method grpo has nothing to score a completion with; set grpo.rewards",
    ),
    rule(
        "has(self.distill) || !has(self.method) || self.method != 'distill'",
        "method distill has no teacher; set distill.teacher.uri",
    ),
    rule(
        f"{_IS_SFT} || !has(self.dataset.packing) || self.dataset.packing == 'none'",
        "dataset.packing does not apply to method %s; remove it",
        "self.method",
    ),
    rule(
        f"{_IS_SFT} || !has(self.dataset.lossOn) || self.dataset.lossOn != 'all'",
        "method %s learns from completions alone; remove dataset.lossOn",
        "self.method",
    ),
    rule(
        f"{_IS_SFT} || !has(self.compute) || !has(self.compute.accelerator) || self.compute.accelerator != 'gaudi'",
        "method %s does not run on compute.accelerator gaudi; use nvidia or cpu",
        "self.method",
    ),
    rule(
        "!has(self.grpo) || !has(self.training) || !has(self.training.globalBatchSize)"
        " || self.training.globalBatchSize"
        " % (has(self.grpo.numGenerations) ? self.grpo.numGenerations : 8) == 0",
        "training.globalBatchSize %d counts completions; make it a multiple of grpo.numGenerations",
        "self.training.globalBatchSize",
    ),
    rule(
        "!(has(self.grpo) || has(self.distill))"
        " || !has(self.training) || !has(self.training.globalBatchSize) || !has(self.compute)"
        " || self.training.globalBatchSize % ((has(self.compute.nodes) ? self.compute.nodes : 1)"
        " * (has(self.compute.devicesPerNode) ? self.compute.devicesPerNode : 1)) == 0",
        "devices sample equal parts of a step; make training.globalBatchSize %d a multiple of the device count",
        "self.training.globalBatchSize",
    ),
    _formats_rule(f"!({_IS_SFT})", "!= 'prompt'", "format prompt has no answers to learn; set `method: grpo`"),
    *(
        _formats_rule(
            f"{_IS_SFT} || self.method != '{name}'",
            f"in ['auto', '{method.row_format}']",
            f"method {name} needs format {method.row_format}",
        )
        for name, method in METHODS.items()
        if method.row_format
    ),
)
