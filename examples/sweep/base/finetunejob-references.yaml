# Tells Kustomize where a FineTuneJob names other objects, so that it follows their prefixes and hashes.
# It cannot see into a URI, such as pvc://models or configmap://rows/train.jsonl.
nameReference:
  - kind: Secret
    version: v1
    fieldSpecs:
      - {kind: FineTuneJob, path: spec/secrets/huggingFace/name}
      - {kind: FineTuneJob, path: spec/secrets/s3/name}
      - {kind: FineTuneJob, path: spec/secrets/gcs/name}
      - {kind: FineTuneJob, path: spec/secrets/azure/name}
      - {kind: FineTuneJob, path: spec/secrets/mlflow/name}
      - {kind: FineTuneJob, path: spec/secrets/wandb/name}
      - {kind: FineTuneJob, path: spec/secrets/ytsaurus/name}
      - {kind: FineTuneJob, path: spec/env/valueFrom/secretKeyRef/name}
      - {kind: FineTuneJob, path: spec/envFrom/secretRef/name}
      - {kind: FineTuneJob, path: spec/podTemplate/spec/imagePullSecrets/name}
      - {kind: FineTuneJob, path: spec/podTemplate/spec/volumes/secret/secretName}
      - {kind: FineTuneJob, path: spec/podTemplate/spec/containers/env/valueFrom/secretKeyRef/name}
      - {kind: FineTuneJob, path: spec/podTemplate/spec/containers/envFrom/secretRef/name}
      - {kind: FineTuneJob, path: spec/cpuPodTemplate/spec/imagePullSecrets/name}
      - {kind: FineTuneJob, path: spec/cpuPodTemplate/spec/volumes/secret/secretName}
      - {kind: FineTuneJob, path: spec/cpuPodTemplate/spec/containers/env/valueFrom/secretKeyRef/name}
      - {kind: FineTuneJob, path: spec/cpuPodTemplate/spec/containers/envFrom/secretRef/name}
  - kind: ConfigMap
    version: v1
    fieldSpecs:
      - {kind: FineTuneJob, path: spec/deepspeed/configMapRef/name}
      - {kind: FineTuneJob, path: spec/env/valueFrom/configMapKeyRef/name}
      - {kind: FineTuneJob, path: spec/envFrom/configMapRef/name}
      - {kind: FineTuneJob, path: spec/podTemplate/spec/volumes/configMap/name}
      - {kind: FineTuneJob, path: spec/podTemplate/spec/containers/env/valueFrom/configMapKeyRef/name}
      - {kind: FineTuneJob, path: spec/podTemplate/spec/containers/envFrom/configMapRef/name}
      - {kind: FineTuneJob, path: spec/cpuPodTemplate/spec/volumes/configMap/name}
      - {kind: FineTuneJob, path: spec/cpuPodTemplate/spec/containers/env/valueFrom/configMapKeyRef/name}
      - {kind: FineTuneJob, path: spec/cpuPodTemplate/spec/containers/envFrom/configMapRef/name}
  - kind: PersistentVolumeClaim
    version: v1
    fieldSpecs:
      - {kind: FineTuneJob, path: spec/podTemplate/spec/volumes/persistentVolumeClaim/claimName}
      - {kind: FineTuneJob, path: spec/cpuPodTemplate/spec/volumes/persistentVolumeClaim/claimName}
  - kind: ServiceAccount
    version: v1
    fieldSpecs:
      - {kind: FineTuneJob, path: spec/podTemplate/spec/serviceAccountName}
      - {kind: FineTuneJob, path: spec/cpuPodTemplate/spec/serviceAccountName}
