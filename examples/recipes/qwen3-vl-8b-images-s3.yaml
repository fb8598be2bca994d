# Qwen3-VL 8B with LoRA on one 80 GB GPU, on photos that are stored next to their rows in S3.
# A row is like {"prompt": "What is the total?", "completion": "12.40", "images": ["photos/0001.jpg"]}.
apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata: {name: qwen3-vl-8b-receipts}
spec:
  model: {uri: hf://Qwen/Qwen3-VL-8B-Instruct}
  dataset:
    uri: s3://my-corpora/receipts/train.jsonl
    eval: {fraction: 0.05}
    maxImagePixels: 1000000  # about 1,000 tokens
  lora: {}
  training: {globalBatchSize: 16, epochs: 2}
  compute: {deviceMemory: 80Gi}
  output: {uri: s3://my-models/qwen3-vl-8b, merge: true}
  secrets:
    s3: {name: aws}
