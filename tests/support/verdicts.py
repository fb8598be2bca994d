"""Manifests as people write them, with the API server's verdict. The command and the real one are both held to it."""

HEAD = "apiVersion: finetune.dev/v1alpha1\nkind: FineTuneJob\nmetadata: {name: %s}\nspec:\n"
REQUIRED = {"model": "{uri: hf://org/model}", "dataset": "{uri: hf://org/data}", "output": "{uri: pvc://models/out}"}


def manifest_text(line, name="job"):
    lines = [f"{key}: {value}" for key, value in REQUIRED.items() if not line.startswith(f"{key}:")]
    return HEAD % name + "".join(f"  {each}\n" for each in [*lines, line])


GRPO = "method: grpo\n  grpo: {rewards: [{uri: configmap://rewards/math.py, function: correct}]}\n  "
ACCEPTED = [
    "method: dpo\n  dpo: {lossType: [sigmoid, sft]}\n  lora: {from: {uri: job://sft}}",
    "dataset: {sources: [{uri: /d, format: preference}, {uri: /e}]}\n  method: dpo",
    GRPO + "training: {globalBatchSize: 24}\n  compute: {nodes: 3}",
    "training: {learningRate: 2e-5, epochs: 0.5, maxGradNorm: 0, seed: 0x10}",
    "training: {maxSteps: 1e3, globalBatchSize: 1_024, warmupSteps: 010}",
    "training: {extraArgs: {lr_scheduler_kwargs: {min_lr: 1.e-7}, full_determinism: no}}",
    "trigger: 2026-12-25",
    "trigger: 1:30",
    "suspend: yes",
    "lora: {}",
    "dataset: {sources: [{uri: 's3://b/*.csv', weight: 0.5}, {uri: 'yt://proxy:80//t'}], packing: whole}",
    "reporting: {tensorboard: {}, mlflow: {uri: databricks}}",
    "compute: {cpu: 0.5, memory: 1.5Gi, scratch: 5000000000}",
    "compute: {cpu: 500m, accelerator: gaudi, devicesPerNode: 8}",
    "dataset: {uri: ./rows.jsonl, split: 'train[:10%]+train[-5:]', eval: {rows: 5}}",
    "evaluation: {gate: []}",
    "dataset: {uri: /d, eval: {rows: 5}}\n  evaluation: {scorers: [{type: judge, model: m, rubric: r,"
    " uri: 'https://h/openai/deployments/d?api-version=2025-01-01-preview'}]}",
    "env: [{name: A, value: '1'}, {name: B, valueFrom: {secretKeyRef: {name: s, key: k}}}]",
]
# Each with words that the command's message must have.
REFUSED = {
    "training: {learningrate: 1}": "Did you mean learningRate?",
    "training: {learningRate: '2e-5'}": "spec.training.learningRate",
    "training: {learningRate: 0}": "spec.training.learningRate: 0",
    "training: {epochs: 2, maxSteps: 5}": "epochs and maxSteps are both set",
    "training: {maxSteps: 1.5}": "spec.training.maxSteps: 1.5",
    "trigger: 5": "put it in quotes",
    "trigger: n": "put it in quotes",
    "runName: ../escape": "spec.runName",
    "method: ppo": "spec.method",
    "dpo: {beta: 0.2}": "add `method: dpo`",
    "method: grpo": "set grpo.rewards",
    "method: dpo\n  compute: {accelerator: gaudi}": "method dpo does not run on compute.accelerator gaudi",
    "dataset: {uri: /d, packing: whole}\n  method: dpo": "does not apply to method dpo",
    "dataset: {sources: [{uri: /d, format: chat}]}\n  method: dpo": "needs format preference",
    "dataset: {uri: /d, format: prompt}": "set `method: grpo`",
    GRPO + "training: {globalBatchSize: 12}": "globalBatchSize 12 counts completions",
    GRPO + "training: {globalBatchSize: 16}\n  compute: {nodes: 3}": "a multiple of the device count",
    "model: org/model": "should be a mapping",
    "model: {uri: org/model}": "org/model is none of hf://org/name",
    "model: {uri: /models/m, revision: v1}": "revision applies to an hf:// uri",
    "model: {}": "spec.model.uri: required",
    "output: {uri: pvc://models/../other}": "climbs out",
    "output: {uri: configmap://a/b}": "is none of",
    "dataset: {uri: /d, split: 'train[5]'}": "is no split",
    "dataset: {uri: /d, eval: {}}": "would evaluate on the training rows",
    "dataset: {uri: /d, eval: {rows: 5, fraction: 0.1}}": "rows and fraction are both set",
    "dataset: {split: test}": "set uri, or list several under sources",
    "dataset: {uri: /d, sources: [{uri: /e}]}": "go in each source",
    "dataset: {sources: [{uri: 'ftp://e'}]}": "spec.dataset.sources[0].uri",
    "model: {uri: /m, quantization: 4bit}": "needs an adapter",
    "model: {uri: /m, quantization: 8bit}\n  lora: {}\n  deepspeed: {stage: 3}": "cannot split 8bit weights",
    "output: {uri: 'https://example.com/out'}": "is none of",
    "compute: {memory: 16GB}": "write it like 80Gi",
    "compute: {memory: 16}": "write it like 80Gi",
    "compute: {nodes: 0}": "spec.compute.nodes: 0",
    "compute: {accelerator: cpu, attention: flash}": "does not run on accelerator cpu",
    "deepspeed: {stage: 2, offload: all}": "needs stage 3, not 2",
    "checkpoints: {useBest: true}": "set dataset.eval",
    "evaluation: {}": "set dataset.eval",
    "evaluation: {gate: [{metric: evalLoss, atMost: 1}]}": "set dataset.eval",
    "evaluation: {gate: [], scorers: [{type: number}]}": "set dataset.eval",
    "dataset: {uri: /d, eval: {rows: 5}}\n  evaluation: {scorers: [{type: judge, model: m, rubric: r,"
    " uri: 'https://h/v1?key=k'}]}": "its key goes in secret",
    "env: [{name: A, value: 1}]": "spec.env[0].value",
}
