# One `kubectl apply -f` trains an adapter with SFT, and then continues training it with DPO.
# The second job waits as Pending until the first has succeeded.
apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata: {name: smol-sft}
spec:
  model: {uri: hf://HuggingFaceTB/SmolLM2-360M-Instruct}
  dataset: {uri: hf://trl-lib/Capybara, eval: {split: test}}
  lora: {}
  output: {uri: pvc://models/smol-sft}
---
apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata: {name: smol-dpo}
spec:
  model: {uri: hf://HuggingFaceTB/SmolLM2-360M-Instruct}
  # If the first job had no `lora`, you would write `model: {uri: job://smol-sft}` instead.
  lora: {from: {uri: job://smol-sft}}
  method: dpo
  dataset: {uri: hf://trl-lib/ultrafeedback_binarized, eval: {split: test}}
  output: {uri: pvc://models/smol-dpo, merge: true, alias: latest}
