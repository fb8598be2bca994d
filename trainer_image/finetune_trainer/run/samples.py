"""Which of output.samples a finished run has yet to answer."""

from finetune_api.spec import JobSpec
from finetune_api.status.reports import Result
from finetune_trainer.runtime.redaction import blanked


def unanswered_samples(spec: JobSpec, result: Result) -> list[str]:
    answered = {each.prompt for each in result.samples}
    prompts = dict.fromkeys(each.prompt for each in spec.output.samples)
    return [each for each in prompts if answered.isdisjoint((each, blanked(each)))]
