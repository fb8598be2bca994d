# Gemma 3 27B with QLoRA on one 48 GB GPU. The merged model keeps its vision encoder.
apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata: {name: gemma3-27b-capybara}
spec:
  model: {uri: hf://google/gemma-3-27b-it, quantization: 4bit}
  dataset:
    uri: hf://trl-lib/Capybara
    eval: {split: test}
  lora: {}
  training: {globalBatchSize: 16}
  compute: {deviceMemory: 44Gi}
  output: {uri: pvc://models/gemma3-27b, merge: true}
  secrets:
    huggingFace: {name: hf, key: token}
