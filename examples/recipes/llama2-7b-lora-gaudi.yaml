# Llama 2 7B with LoRA on 4 Gaudi 2 cards.
apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata: {name: llama2-7b-alpaca}
spec:
  model: {uri: pvc://models/Llama-2-7b-chat-hf}
  dataset:
    uri: hf://tatsu-lab/alpaca
    split: train[0:4096]
    format: alpaca
    template: plain
    maxLength: 512
    lossOn: all
    packing: wrapped
  lora: {r: 8, alpha: 32, dropout: 0.1, targetModules: [q_proj, v_proj]}
  training: {epochs: 2, globalBatchSize: 32, learningRate: 1e-4, warmupRatio: 0.03, precision: bf16}
  compute:
    accelerator: gaudi
    devicesPerNode: 4
    deviceMemory: 94Gi
    gaudiMode: lazy
    microBatchSize: 8
    gradientCheckpointing: true
  deepspeed: {stage: 0}
  reporting: {everySteps: 5}
  output: {uri: pvc://models/llama2-7b-alpaca}
