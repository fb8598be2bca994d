# Retrains every night on whatever tickets there are by then, and serves the best model so far with vLLM.
# `latest` moves only to a run that passes the gate, so a bad night leaves the server as it is.
# The PVC `models` must be ReadWriteMany. Each night adds a run folder; delete old ones as you see fit.
apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata: {name: support}
spec:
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
  output: {uri: pvc://models/support, merge: true, alias: latest}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: support}
spec:
  selector: {matchLabels: {app: support}}
  template:
    metadata: {labels: {app: support}}
    spec:
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.36.0
          # This container fails and restarts until a first run has passed the gate.
          command: [vllm, serve, /models/support/latest/model, --served-model-name, support]
          # Greedy decoding, as in the evaluation. Without this, vLLM samples.
          args: [--override-generation-config, '{"temperature": 0}']
          ports: [{name: http, containerPort: 8000}]
          readinessProbe: {httpGet: {path: /health, port: http}}
          resources: {limits: {nvidia.com/gpu: 1}}
          volumeMounts: [{name: models, mountPath: /models, readOnly: true}]
      volumes: [{name: models, persistentVolumeClaim: {claimName: models}}]
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: retrain-support}
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        spec:
          serviceAccountName: retrain-support
          restartPolicy: Never
          initContainers:
            - name: trigger
              image: rancher/kubectl:v1.33.0
              args: [patch, ftj/support, --type=merge, '--patch={"spec": {"trigger": "$(NIGHT)"}}']
              env:
                - name: NIGHT
                  valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}}
            - name: wait  # after a failed gate it times out, and the server is not restarted
              image: rancher/kubectl:v1.33.0
              args: [wait, ftj/support, --for=condition=Complete, --timeout=12h]
          containers:
            - name: reload  # vLLM reads its model once
              image: rancher/kubectl:v1.33.0
              args: [rollout, restart, deployment/support]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: retrain-support}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: retrain-support}
rules:
  - {apiGroups: [finetune.dev], resources: [finetunejobs], resourceNames: [support], verbs: [get, list, watch, patch]}
  - {apiGroups: [apps], resources: [deployments], resourceNames: [support], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: retrain-support}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: retrain-support}
subjects: [{kind: ServiceAccount, name: retrain-support}]
