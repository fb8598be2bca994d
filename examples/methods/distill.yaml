# A small model learns the probabilities of a large one of its family. docs/guides/teachers.md#distilling explains it.
# prompts.jsonl needs only prompts. Rows that also have an answer are scored against it.
apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata: {name: distilled}
spec:
  model: {uri: hf://Qwen/Qwen2.5-1.5B-Instruct}
  dataset:
    uri: pvc://models/prompts.jsonl
    eval: {fraction: 0.1}
  method: distill
  distill:
    teacher: {uri: hf://Qwen/Qwen2.5-7B-Instruct}
  lora: {}
  output: {uri: pvc://models/distilled}
