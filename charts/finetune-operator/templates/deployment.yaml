apiVersion: v1
kind: ConfigMap
metadata: {{- include "finetune.metadata" . | nindent 2 }}
data:
  settings.json: {{ include "finetune.settings" . | quote }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "finetune.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "finetune.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "finetune.labels" . | nindent 8 }}
      annotations:
        checksum/settings: {{ include "finetune.settings" . | sha256sum | quote }}
    spec:
      serviceAccountName: {{ include "finetune.name" . }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      securityContext: {{ toJson .Values.podSecurityContext }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- with .Values.affinity }}
      affinity: {{ toJson . }}
      {{- else }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "finetune.selector" . | nindent 20 }}
      {{- end }}
      volumes:
        - {name: settings, configMap: {name: {{ include "finetune.name" . }}}}
      containers:
        - name: operator
          image: {{ .Values.image | default (printf "%s/finetune-operator:%s" .Values.imageRegistry .Chart.AppVersion) | quote }}
          env:
            - {name: FINETUNE_SETTINGS_FILE, value: /etc/finetune/settings.json}
            - {name: FINETUNE_LEASE, value: "{{ .Release.Namespace }}/{{ include "finetune.name" . }}"}
            - {name: FINETUNE_HEALTH_URL, value: "http://0.0.0.0:8080/healthz"}
            # kopf asks for the user's name, and this user id has none.
            - {name: USER, value: finetune}
          ports:
            - {name: health, containerPort: 8080}
          volumeMounts:
            - {name: settings, mountPath: /etc/finetune, readOnly: true}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 10
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 20
            timeoutSeconds: 10
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "finetune.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "finetune.selector" . | nindent 6 }}
{{- end }}
