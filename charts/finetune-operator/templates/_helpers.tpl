{{- define "finetune.name" -}}
{{ contains "finetune" .Release.Name | ternary .Release.Name (printf "%s-finetune" .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "finetune.selector" -}}
app.kubernetes.io/name: finetune-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "finetune.labels" -}}
{{ include "finetune.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
