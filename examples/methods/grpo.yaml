# GRPO on arithmetic word problems, with two rewards from a ConfigMap. `finetune run` takes this file too.
apiVersion: v1
kind: ConfigMap
metadata: {name: rewards}
data:
  math.py: |
    import re


    def final_number(text):
        found = re.search(r"####\s*(-?[\d,]+)\s*$", text)
        return found and found[1].replace(",", "")


    def correct(completions, answer, **_):
        return [float(final_number(ours) == final_number(theirs)) for ours, theirs in zip(completions, answer)]


    def well_formed(completions, **_):
        return [float(final_number(text) is not None) for text in completions]
---
apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata: {name: qwen-math}
spec:
  model: {uri: hf://Qwen/Qwen2.5-0.5B-Instruct}
  method: grpo
  grpo:
    rewards:
      - {uri: configmap://rewards/math.py, function: correct}
      - {uri: configmap://rewards/math.py, function: well_formed, weight: 0.2}
  dataset:
    uri: hf://openai/gsm8k
    subset: main
    columns: {prompt: question}
    systemPrompt: "Reason step by step. End with a line like: #### 42"
    eval: {split: "test[:256]"}
  lora: {}
  training: {maxSteps: 200, globalBatchSize: 64}
  output: {uri: pvc://models/qwen-math}
