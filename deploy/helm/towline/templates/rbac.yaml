apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "towline.metadata" . | nindent 2 }}
{{- if .Values.rbac.create }}
{{- $name := printf "towline:%s:%s" .Release.Namespace .Release.Name }}
---
# Cluster-wide, because Towline makes a namespace for each tenant.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name | quote }}
rules:
  # Server-side apply takes both create and patch.
  - apiGroups: [""]
    resources: [configmaps, persistentvolumeclaims, secrets, services]
    verbs: &manage [get, list, watch, create, patch, delete]
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: *manage}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: *manage}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: *manage}
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: *manage}
  # A patch makes the kubelet refresh a plugin's config; a delete removes a pod whose workload is gone.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch, delete]}
  # For what Kubernetes' garbage collector overlooks.
  - {apiGroups: [apps], resources: [replicasets], verbs: [list, delete]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, create, delete]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: *manage}
  - {apiGroups: [batch], resources: [cronjobs, jobs], verbs: *manage}
  # So that a changed schedule starts no run for a time that has passed.
  - {apiGroups: [batch], resources: [cronjobs/status], verbs: [patch]}
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gateways, grpcroutes, httproutes, listenersets]
    verbs: *manage
  # To tell which controller serves the rules, and whether cert-manager has taken up a Gateway's certificate.
  - {apiGroups: [networking.k8s.io], resources: [ingressclasses], verbs: [list]}
  - {apiGroups: [gateway.networking.k8s.io], resources: [gatewayclasses], verbs: [get]}
  - {apiGroups: [cert-manager.io], resources: [certificates], verbs: [get]}
  # To tell whether Cilium's proxy can reach an isolated tenant.
  - {apiGroups: [cilium.io], resources: [ciliumclusterwidenetworkpolicies, ciliumnetworkpolicies], verbs: [list]}
  # For a tenant's quota, isolation and Pod Security level.
  - {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: &keep [get, list, create, patch, delete]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: *keep}
  - {apiGroups: [""], resources: [namespaces], verbs: [patch]}
  # A pod gets its account's pull secrets, and must be spread over zones only where nodes have any.
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  # To compare a new release's answers with those of the old one.
  - {apiGroups: [""], resources: [pods/proxy], verbs: [get]}
  # For diagnosis.
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  {{- with .Values.rbac.extraRules }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}
{{- end }}
