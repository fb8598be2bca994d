# Retrains every night on which there are new tickets, and serves the best model so far with vLLM.
# The server rolls only to a run that passes the gate, so a bad night leaves it as it is.
# The PVC `models` must be ReadWriteMany. docs/guides/retraining.md explains the rest.
apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata: {name: support}
spec:
  schedule: "0 2 * * *"
  model: {uri: hf://Qwen/Qwen2.5-1.5B-Instruct}
  dataset:
    uri: pvc://models/tickets/*.jsonl
    eval: {uri: pvc://models/held-out/tickets.jsonl}  # a fixed file, so that one night's scores compare with another's
  lora: {}
  evaluation:
    scorers: [{type: exactMatch}]
    gate:
      - {metric: evalLoss, noWorseThan: base}
      - {metric: exactMatch, noWorseThan: alias, tolerance: 0.01}
  output: {uri: pvc://models/support, merge: true, alias: latest, keepRuns: 10}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: support
  labels: {finetune.dev/follows: support}
spec:
  selector: {matchLabels: {app: support}}
  template:
    metadata: {labels: {app: support}}
    spec:
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.36.0
          # This container fails and restarts until a first run has passed the gate.
          command: [vllm, serve, /models/$(MODEL_PATH), --served-model-name, support]
          # Greedy decoding, as in the evaluation. Without this, vLLM samples.
          args: [--override-generation-config, '{"temperature": 0}']
          env:
            - name: MODEL_PATH  # the operator sets this annotation for each published run
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['finetune.dev/model-path']"}}
          ports: [{name: http, containerPort: 8000}]
          readinessProbe: {httpGet: {path: /health, port: http}}
          resources: {limits: {nvidia.com/gpu: 1}}
          volumeMounts: [{name: models, mountPath: /models, readOnly: true}]
      volumes: [{name: models, persistentVolumeClaim: {claimName: models}}]
