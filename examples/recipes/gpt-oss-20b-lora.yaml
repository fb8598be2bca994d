# gpt-oss-20b on two 80 GB GPUs, with adapters on its experts too. Its MXFP4 weights are loaded and merged as bf16.
apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata: {name: gpt-oss-20b-capybara}
spec:
  model: {uri: hf://openai/gpt-oss-20b}
  dataset:
    uri: hf://trl-lib/Capybara
    eval: {split: test}
    templateArgs: {reasoning_effort: low}
    maxLength: 8192
  lora: {r: 8, alpha: 16, targetModules: [all-linear, experts]}
  training: {globalBatchSize: 16}
  compute: {devicesPerNode: 2, deviceMemory: 80Gi}
  output: {uri: pvc://models/gpt-oss-20b, merge: true}
