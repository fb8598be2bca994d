# Code Llama 70B with LoRA on 8 pods of a PyTorchJob, from and to S3.
apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata: {name: codellama-70b-dolphin}
spec:
  model: {uri: hf://codellama/CodeLlama-70b-hf}
  dataset:
    uri: s3://my-corpora/dolphin-coder/train.jsonl
    columns: {system: system_prompt, prompt: question, completion: response}
    eval: {uri: s3://my-corpora/dolphin-coder/test.jsonl}
    maxLength: 512
    lossOn: all
  lora: {}
  training: {epochs: 1, globalBatchSize: 64, learningRate: 1e-4, scheduler: linear, warmupSteps: 10}
  compute:
    nodes: 8
    deviceMemory: 80Gi
    cpu: "12"
    memory: 200Gi
    microBatchSize: 8
    backend: PyTorchJob
  deepspeed:
    configMapRef: {name: zero3-70b, key: ds.json}
  checkpoints: {useBest: true}
  cache: {uri: pvc://model-cache}
  output: {uri: s3://my-models/codellama-70b, merge: true}
  secrets:
    s3: {name: aws}
