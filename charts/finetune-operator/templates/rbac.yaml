{{- define "finetune.rulesForJobs" -}}
# It deletes a job only for ttlSecondsAfterFinished, and never edits one.
- {apiGroups: [finetune.dev], resources: [finetunejobs], verbs: [get, list, watch, delete]}
- {apiGroups: [finetune.dev], resources: [finetunejobs/status], verbs: [patch]}
- {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, watch, create, patch, delete]}
# It patches only those that follow a job by their label, which RBAC cannot express.
- {apiGroups: [apps], resources: [deployments], verbs: [list, watch, patch]}
- {apiGroups: [serving.kserve.io], resources: [inferenceservices], verbs: [list, watch, patch]}
- {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [kubeflow.org], resources: [pytorchjobs], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, list, watch, create, delete]}
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [services], verbs: [get, list, watch, create, delete]}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, delete]}
- {apiGroups: [""], resources: [events], verbs: [list, create]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [get, list, watch, create, delete]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
- {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [get, list]}
{{- end }}

{{- define "finetune.rulesForTheCluster" -}}
- {apiGroups: [""], resources: [nodes], verbs: [get, list]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get]}
{{- end }}

{{- define "finetune.role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "finetune.labels" .root | nindent 4 }}
rules: {{- .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "finetune.labels" .root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ .name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "finetune.name" .root }}, namespace: {{ quote .root.Release.Namespace }}}
{{- end }}

{{- $name := include "finetune.name" . }}
{{- $jobs := include "finetune.rulesForJobs" . }}
{{- $cluster := include "finetune.rulesForTheCluster" . }}
{{- $leases := "- {apiGroups: [coordination.k8s.io], resources: [leases]" }}
{{- $lease := printf "%s, verbs: [create]}\n%s, resourceNames: [%s], verbs: [get, update]}" $leases $leases $name }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "finetune.metadata" . | nindent 2 }}

{{- $everywhere := empty .Values.watchNamespaces | ternary (printf "%s\n%s" $jobs $cluster) $cluster }}
{{- include "finetune.role" (dict "root" . "kind" "ClusterRole" "name" $name "rules" $everywhere) }}
{{- include "finetune.role" (dict "root" . "kind" "Role" "name" (print $name "-lease") "namespace" .Release.Namespace "rules" $lease) }}
{{- range .Values.watchNamespaces }}
{{- include "finetune.role" (dict "root" $ "kind" "Role" "name" $name "namespace" . "rules" $jobs) }}
{{- end }}
