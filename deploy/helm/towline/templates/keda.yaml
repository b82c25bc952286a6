{{- if .Values.keda.enabled }}
{{- if lt (int .Values.keda.minReplicas) 1 }}
{{- fail "keda.minReplicas must be at least 1: with no worker, nothing takes tasks in or keeps the mirror" }}
{{- end }}
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  {{- include "towline.metadata" . | nindent 2 }}
spec:
  secretTargetRef:
    - {parameter: connection, name: {{ .Values.existingSecret | quote }}, key: {{ .Values.keda.connectionKey | quote }}}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "towline.metadata" . | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ .Release.Name }}}
  minReplicaCount: {{ .Values.keda.minReplicas }}
  maxReplicaCount: {{ .Values.keda.maxReplicas }}
  triggers:
    - type: postgresql
      authenticationRef: {name: {{ .Release.Name }}}
      metadata:
        query: >-
          select (select count(*) from towline.tasks where state = 'running' and parked_at_ms is null)
          + (select count(*) from towline.tasks where state = 'queued' and runnable_at <= now())
        targetQueryValue: {{ .Values.maxTasks | quote }}
{{- end }}
