{{- if .Values.keda.enabled }}
{{- if lt (int .Values.keda.minReplicas) 1 }}
{{- fail "keda.minReplicas must be at least 1: with no worker, nothing takes tasks in or keeps the mirror" }}
{{- end }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "towline.metadata" . | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ .Release.Name }}}
  minReplicaCount: {{ .Values.keda.minReplicas }}
  maxReplicaCount: {{ .Values.keda.maxReplicas }}
  triggers:
    # KEDA runs in a namespace of its own, without the workers' files, where DATABASE_URL may not work. So it asks them.
    - type: metrics-api
      metadata:
        url: http://{{ .Release.Name }}.{{ .Release.Namespace }}.svc:9410/load
        valueLocation: tasks
        targetValue: {{ .Values.maxTasks | quote }}
{{- end }}
