"""Short runs of the tiny model in forked ranks, on the stand-in for a GPU."""

from finetune_operator.planning.deepspeed_input import merged
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.run.progress import read_metrics
from tests.support.forked_ranks import outcome_of
from tests.support.preferences import write_inputs

RUN = {
    "dataset": {"eval": {"uri": "./eval.jsonl"}},
    "training": {"globalBatchSize": 8, "maxSteps": 4, "learningRate": 0.002},
    "compute": {"accelerator": "nvidia"},
    "checkpoints": {"everySteps": 2, "keep": 9},
    "reporting": {"everySteps": 1},
}
LORA, IN_FP32 = {"lora": {}}, {"training": {"precision": "fp32"}}


def on(devices, stage):
    return {"compute": {"devicesPerNode": devices}, "deepspeed": {"stage": stage}}


class Ended:
    def __init__(self, job, channel):
        self.folder, self.channel = RunFolder(job), channel
        self.log = "".join(path.read_text() for path in sorted(channel.folder.glob("*.log")))
        self.failure = outcome_of(channel).failure
        self.losses = [line.loss for line in read_metrics(self.folder) if line.step]

    @property
    def reasons(self):
        """Why each transform was not applied, or None."""
        assert self.failure is None, self.log
        return {each.name: each.reason for each in self.channel.report().transforms}


def trainer_in(folder, ranks, job_file):
    write_inputs(folder)

    def run(*changes, name="run", within="", **options):
        fields = RUN
        for each in changes:
            fields = merged(fields, each)
        job = job_file(**fields).model_copy(update={"run_name": name})
        return Ended(job, ranks(job, IN_A_RANK=within, **options))

    return run
