"""Runs the ranks of one job after another, each forked from a process that has loaded the libraries once.

The ranks are the trainer's own, under the CUDA stand-in. There is no agent, and the libraries' loading
would take ten times as long as a tiny model's training.

Two faults that a tiny model on CPUs would hide are made to show. The ranks compare each collective before they make it,
and ZeRO-3 releases every weight after its use, as it does those of a large model.
"""

import json
import os
import runpy
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from finetune_api.status.plan import Hardware
from finetune_operator.manifests.workloads import config_files
from finetune_operator.planning.deepspeed_config import deepspeed_config
from finetune_operator.planning.deepspeed_input import read_overrides
from finetune_operator.planning.plan import make_plan
from finetune_trainer.agent import processes
from finetune_trainer.agent.rank_environment import rank_environment
from finetune_trainer.run.folder import RunFolder
from finetune_trainer.runtime.channel import AgentChannel
from tests.support.environment import ROOT

ON_THE_STAND_IN = {
    "PYTHONPATH": os.pathsep.join(
        str(ROOT / each) for each in ("tests/support/cuda_stand_in", "crds", "operator", "trainer_image", ".")
    )
}
_RELEASES_WEIGHTS = dict.fromkeys(
    ("stage3_max_reuse_distance", "stage3_max_live_parameters", "stage3_param_persistence_threshold"), 0
)


@contextmanager
def forked_ranks():
    """Gives a function that prepares and trains a job, and returns its ranks' AgentChannel."""
    environment = os.environ | ON_THE_STAND_IN | {"USE_HUB_KERNELS": "0", "OMP_NUM_THREADS": "1"}
    environment["TORCH_DISTRIBUTED_DEBUG"] = "DETAIL"
    command = [sys.executable, "-m", "tests.support.forked_ranks"]
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as parent:

        def train(job, after_prepare=lambda: None, program="training", hardware=None, **variables):
            channel = prepare_and_plan(job, hardware)
            after_prepare()
            size = job.spec.compute.devices_per_node
            variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(processes._free_port())}
            variables |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(size))
            request = [program, str(Path.cwd()), rank_environment(job) | channel.environment() | variables]
            print(json.dumps(request), file=parent.stdin, flush=True)
            assert "ended\n" in parent.stdout
            return channel

        yield train


def prepare_and_plan(job, hardware=None):
    """`hardware` is what the plan claims to have been made for."""
    from finetune_trainer.prepare.folder import prepare_folder

    pod = Path(tempfile.mkdtemp(dir="."))
    (pod / "job.json").write_text(json.dumps(job.to_json()))
    facts = prepare_folder(AgentChannel(pod, pod, os.getpid())).facts
    overrides = read_overrides(job.spec, None, facts.global_batch_size)
    job.plan = make_plan(job.spec, facts, overrides, Hardware(device_bytes=80 * 2**30))
    job.plan.hardware = hardware or job.plan.hardware
    RunFolder(job).take_hold()
    pod = Path(tempfile.mkdtemp(dir=".")).absolute()
    config = deepspeed_config(job.spec, job.plan, overrides)
    if job.plan.layout.shards_weights:
        config["zero_optimization"] |= _RELEASES_WEIGHTS
    for name, text in config_files(job, config).items():
        (pod / name).write_text(text)
    return AgentChannel(pod, pod, os.getpid())


def outcome_of(channel):
    """The first failure, or else the first rank's."""
    outcomes = [channel.outcome(path.stem) for path in sorted(channel.folder.glob("rank-*.outcome"))]
    return next((each for each in outcomes if each.failure), outcomes[0])


def _stop_after(count, of):
    def should_stop(channel):
        return (report := channel.report()) is not None and getattr(report.progress, of) >= count

    AgentChannel.should_stop = should_stop
    sys.modules["finetune_trainer.generation.answering"]._ROUND_SECONDS = 0


def _serve():
    import signal

    sys.modules["kernels"] = None
    for name in ("training.attempt", "methods.sft.trainer", "methods.dpo.trainer", "methods.grpo.trainer"):
        __import__(f"finetune_trainer.{name}")
    __import__("finetune_trainer.evaluation.attempt")
    from tests.support import in_a_rank

    in_a_rank.mend_ddp_under_debugging()
    for line in sys.stdin:
        program, folder, variables = json.loads(line)
        ranks = set()
        for rank in range(int(variables["WORLD_SIZE"])):
            if not (pid := os.fork()):
                signal.alarm(600)  # ZeRO-3 takes minutes to trace Gemma 3n's tower on a busy machine
                os.chdir(folder)
                os.environ.update(variables, RANK=str(rank), LOCAL_RANK=str(rank))
                for progress in ("answers", "step"):
                    if count := variables.get(f"STOP_AFTER_{progress.upper()}"):
                        _stop_after(int(count), progress)
                for name in variables.get("IN_A_RANK", "").split():
                    getattr(in_a_rank, name)()
                runpy.run_module(f"finetune_trainer.{program}", run_name="__main__")
            ranks.add(pid)
        while ranks:
            pid, status = os.wait()
            ranks.discard(pid)
            for other in ranks if status else ():
                with suppress(ProcessLookupError):
                    os.kill(other, signal.SIGKILL)
        print("ended", flush=True)


if __name__ == "__main__":
    _serve()
