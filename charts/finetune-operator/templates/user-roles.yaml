{{- if .Values.aggregateRoles }}
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "create, update, patch, delete, deletecollection" }}
---
# admin takes in edit, and edit takes in view. None may write a job's status.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "finetune.name" $ }}-{{ $role }}
  labels:
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
    {{- include "finetune.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [finetune.dev], resources: [finetunejobs], verbs: [{{ $verbs }}]}
{{- end }}
{{- end }}
