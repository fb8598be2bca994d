"""Whole jobs with an evaluation, on forked ranks, and plain `generate` to check their answers against."""

import json
import os
import tempfile
from pathlib import Path

from finetune_api.protocol.job_file import Holder, JobFile
from finetune_api.spec import JobSpec
from finetune_trainer.runtime.channel import AgentChannel
from tests.support.forked_ranks import outcome_of
from tests.support.specs import manifest

BASE = {
    "model": {"uri": "./model"},
    "dataset": {"uri": "./train.jsonl", "eval": {"uri": "./eval.jsonl"}},
    "training": {"globalBatchSize": 8, "maxSteps": 12, "learningRate": 0.01},
    "output": {"uri": "./runs"},
    "compute": {"accelerator": "cpu"},
    "evaluation": {"scorers": [{"type": "exactMatch"}]},
}


def job_named(run, owner="uid.1", edited=False, **changes):
    return JobFile(
        name="job",
        run_name=run,
        holder=Holder(owner=owner, attempt=1),
        spec=JobSpec.model_validate(manifest(base=BASE, **changes)["spec"]),
        follows_an_edit=edited,
        scratch_dir=tempfile.mkdtemp(dir=Path.cwd()),
    )


def scorers_of(evaluation, code=None):
    from finetune_trainer.scoring.scorers import ScorerCode, Scorers

    spec = JobSpec.model_validate(manifest(base=BASE, evaluation=evaluation)["spec"])
    return Scorers(spec, "", ScorerCode(spec.evaluation, code or {}))


def channel_for(job):
    pod = Path(tempfile.mkdtemp(dir=".")).absolute()
    (pod / "job.json").write_text(json.dumps(job.to_json()))
    return AgentChannel(pod, pod, os.getpid())


def prepare(job):
    from finetune_trainer.prepare.folder import prepare_folder

    return prepare_folder(channel_for(job))


def publish(job):
    from finetune_trainer.publishing.publication import Publication

    return Publication(channel_for(job)).complete()


def answer(ranks, job, **options):
    """All that comes before publishing. Returns the programs that needed a device."""
    prepared, programs = prepare(job), []
    if prepared.kind == "Prepared":
        programs = ["training"] * (not prepared.is_trained)
        programs += ["evaluation"] * bool(prepared.is_trained or job.spec.evaluates)
    for program in programs:
        channel = ranks(job, program=program, **options)
        assert outcome_of(channel).kind == "Succeeded", channel.log("rank-0").read_text()[-4000:]
    return programs


def complete(ranks, job, **options):
    answer(ranks, job, **options)
    return publish(job)


def rows_of(run):
    return [json.loads(line) for line in Path("runs", run, "evaluation.jsonl").read_text().splitlines()]


def scores_of(outcome):
    return {each.metric: each for each in outcome.result.scores}


def plain_answers(model, prompts, new_tokens, adapter=None, system=None, dtype="auto"):
    """One at a time, with transformers and PEFT alone."""
    from peft import PeftModel
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer, loaded = (
        AutoTokenizer.from_pretrained(adapter or model),
        AutoModelForCausalLM.from_pretrained(model, dtype=dtype),
    )
    loaded = PeftModel.from_pretrained(loaded, adapter) if adapter else loaded
    answers = []
    for prompt in prompts:
        turns = [{"role": "system", "content": system}] * (system is not None)
        turns += [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        inputs = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt")
        output = loaded.generate(**inputs, max_new_tokens=new_tokens, do_sample=False)
        answers.append(tokenizer.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True).strip())
    return answers
