apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata:
  generation: 1
  name: seen
status:
  observedGeneration: -1
