apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata: {name: capybara}
spec:
  model: {uri: hf://HuggingFaceTB/SmolLM2-135M-Instruct}
  dataset:
    uri: hf://trl-lib/Capybara
    eval: {rows: 200}
  lora: {}
  training: {learningRate: 2.0e-4}
  compute: {devicesPerNode: 2}
  deepspeed:
    configMapRef: {name: zero, key: ds.json}
  output: {uri: pvc://models/sweep}
