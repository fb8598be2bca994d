apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "finetune.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "finetune.labels" . | nindent 4 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "finetune.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "finetune.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ include "finetune.name" . }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      containers:
        - name: operator
          image: {{ .Values.image | default (printf "%s/finetune-operator:%s" .Values.imageRegistry .Chart.AppVersion) | quote }}
          env:
            - name: FINETUNE_SETTINGS
              value: {{ dict "imageRegistry" .Values.imageRegistry "trainerImages" .Values.trainerImages "hubEndpoint" .Values.hubEndpoint "fsGroup" .Values.fsGroup | toJson | quote }}
            - {name: FINETUNE_HEALTH_URL, value: "http://0.0.0.0:8080/healthz"}
            # kopf asks for the user's name, and this user id has none.
            - {name: USER, value: finetune}
          ports:
            - {name: health, containerPort: 8080}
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
