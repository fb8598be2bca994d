# Mistral 7B in full on 4 A100s with 8-bit Adam, written to GCS by workload identity and pushed to the Hub.
apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata: {name: mistral-7b-guanaco}
spec:
  model: {uri: hf://mistralai/Mistral-7B-v0.3}
  dataset:
    uri: hf://timdettmers/openassistant-guanaco
    eval: {split: test}
    maxLength: 1024
  training: {epochs: 1, globalBatchSize: 32, learningRate: 2e-5, warmupRatio: 0, optimizer: adamw_bnb_8bit, precision: bf16}
  compute:
    devicesPerNode: 4
    deviceMemory: 40Gi
    scratch: 250Gi
    microBatchSize: 2
    gradientCheckpointing: true
    attention: flash
  deepspeed: {stage: 3}
  reporting: {everySteps: 10, evalEverySteps: 100}
  output:
    uri: gs://my-models/mistral-7b
    hub: {repo: my-org/mistral-7b-guanaco, private: true}
  secrets:
    huggingFace: {name: hf, key: token}
  podTemplate:
    spec: {serviceAccountName: gcs-writer}
  maxRunSeconds: 10800
  startDeadlineSeconds: 600
