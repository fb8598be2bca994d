# Llama 3.2 1B in full on 8 H100s under ZeRO-3, tracked on Databricks and registered in Unity Catalog.
apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata: {name: llama-1b-capybara}
spec:
  model: {uri: hf://meta-llama/Llama-3.2-1B-Instruct}
  dataset:
    uri: hf://trl-lib/Capybara
    eval: {split: test}
    maxLength: 1024
    lossOn: all
  training: {maxSteps: 60, globalBatchSize: 16, learningRate: 2e-4, warmupSteps: 10, precision: bf16}
  compute: {devicesPerNode: 8, deviceMemory: 80Gi, microBatchSize: 2, gradientCheckpointing: false}
  deepspeed: {stage: 3}
  checkpoints: {everySteps: 30, keep: 2, useBest: true}
  reporting:
    everySteps: 10
    evalEverySteps: 30
    mlflow: {uri: databricks, experiment: /Shared/llama-1b, registerAs: main.default.llama_1b_capybara}
  output:
    uri: pvc://models/llama-1b
    samples: [{prompt: "What is machine learning?"}]
  secrets:
    huggingFace: {name: hf, key: token}
    mlflow: {name: databricks}
