apiVersion: v2
name: finetune-operator
description: Fine-tune a language model on Kubernetes with one short manifest
type: application
version: 0.2.0
appVersion: 0.2.0
# A pod learns its rank from the label apps.kubernetes.io/pod-index, and the CRD's rules use CEL's format().
kubeVersion: ">=1.30.0-0"
