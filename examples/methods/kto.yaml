# Learns from the thumbs that users gave to a model's answers. docs/guides/training.md#kto explains the rest.
# feedback.csv has the columns question, answer and thumb, which is up, down or empty.
apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata: {name: feedback}
spec:
  model: {uri: hf://Qwen/Qwen2.5-1.5B-Instruct}
  dataset:
    uri: pvc://models/feedback.csv
    columns: {label: thumb}
    eval: {fraction: 0.1}
  method: kto
  lora: {}
  output: {uri: pvc://models/feedback}
