apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "finetune.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "finetune.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "finetune.name" . }}
  labels: {{- include "finetune.labels" . | nindent 4 }}
rules:
  # It deletes a job only for ttlSecondsAfterFinished, and never edits one.
  - {apiGroups: [finetune.dev], resources: [finetunejobs], verbs: [get, list, watch, delete]}
  - {apiGroups: [finetune.dev], resources: [finetunejobs/status], verbs: [patch]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [services], verbs: [list, watch, create, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, delete]}
  - {apiGroups: [""], resources: [events], verbs: [list, create]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "finetune.name" . }}
  labels: {{- include "finetune.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "finetune.name" . }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "finetune.name" . }}, namespace: {{ .Release.Namespace }}}
