{{- define "finetune.selectedMetadata" -}}
{{- $metadata := include "finetune.metadata" .root | fromYaml }}
{{- merge (dict "labels" (deepCopy .labels)) $metadata | toJson }}
{{- end }}
{{- if not (hasKey .Values "serviceMonitor") }}
{{- fail "The chart's new values are missing: use --reset-then-reuse-values in place of --reuse-values." }}
{{- end }}
apiVersion: v1
kind: Service
metadata: {{- include "finetune.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "finetune.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: health}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{ include "finetune.selectedMetadata" (dict "root" . "labels" .Values.serviceMonitor.labels) }}
spec:
  selector:
    matchLabels: {{- include "finetune.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
      # Or a job's `namespace` would be replaced by the operator's.
      honorLabels: true
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ include "finetune.selectedMetadata" (dict "root" . "labels" .Values.prometheusRule.labels) }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{- $metadata := include "finetune.selectedMetadata" (dict "root" . "labels" .Values.dashboard.labels) | fromJson }}
metadata: {{ set $metadata "name" (print $metadata.name "-dashboard") | toJson }}
data:
  finetune.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
