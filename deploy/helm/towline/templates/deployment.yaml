{{- $ownChoice := or .Values.env.TOWLINE_SECRET_KEY_FILE (eq (toString .Values.env.TOWLINE_PLAIN_SECRETS) "true") -}}
{{- $keySecret := and (not $ownChoice) .Values.keySecret -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "towline.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.keda.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "towline.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "towline.selector" . | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      # A worker hands its tasks over within 10 s.
      terminationGracePeriodSeconds: 15
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "towline.selector" . | nindent 14 }}
      securityContext:
        # The image has a numeric user. OpenShift puts its own in that place, and refuses a pod that names another.
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [worker]
          envFrom:
            - secretRef:
                name: {{ required "existingSecret must name a Secret with AMQP_URL and DATABASE_URL" .Values.existingSecret }}
          env:
            - {name: TOWLINE_POOL, value: {{ .Values.pool | quote }}}
            {{- if and .Values.clusterId (not (hasKey .Values.env "TOWLINE_CLUSTER_ID")) }}
            - {name: TOWLINE_CLUSTER_ID, value: {{ .Values.clusterId | quote }}}
            {{- end }}
            - {name: TOWLINE_MAX_TASKS, value: {{ .Values.maxTasks | quote }}}
            {{- if not (hasKey .Values.env "TOWLINE_DRIFT") }}
            {{- /* YAML reads a bare off as false. */}}
            - {name: TOWLINE_DRIFT, value: {{ ternary "off" .Values.drift (eq (toString .Values.drift) "false") | default "report" | quote }}}
            {{- end }}
            {{- if $keySecret }}
            - {name: TOWLINE_SECRET_KEY_FILE, value: /key/towline.key}
            {{- end }}
            {{- range $name, $value := .Values.env }}
            - {name: {{ $name | quote }}, value: {{ $value | quote }}}
            {{- end }}
          ports:
            - {name: http, containerPort: 9410}
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            {{- if $keySecret }}
            - {name: key, mountPath: /key, readOnly: true}
            {{- end }}
            {{- if .Values.filesSecret }}
            - {name: files, mountPath: /etc/towline, readOnly: true}
            {{- end }}
      volumes:
        {{- with $keySecret }}
        - {name: key, secret: {secretName: {{ . | quote }}}}
        {{- end }}
        {{- with .Values.filesSecret }}
        - {name: files, secret: {secretName: {{ . | quote }}}}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "towline.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  # Workers are unready during a broker outage, which must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "towline.selector" . | nindent 6 }}
