# shellcheck shell=bash disable=SC2154
# Argo CD's controller and repo server, which the benchmark measures beside Towline.

# These stand in for the real definitions.
argocd_definitions() {
  local entry
  for entry in Application:applications AppProject:appprojects; do
    cat <<END
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: ${entry#*:}.argoproj.io}
spec:
  group: argoproj.io
  names: {kind: ${entry%:*}, plural: ${entry#*:}}
  scope: Namespaced
  versions:
  - {name: v1alpha1, served: true, storage: true,
     schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
END
  done
}

# It is spared the kinds that change all the time, and that no application has. It doesn't wait for an Ingress to get
# an address, because here none does.
set_up_argocd() {
  argocd_definitions >argocd-definitions.yaml
  kubectl apply -f argocd-definitions.yaml
  await kubectl wait --for condition=Established -f argocd-definitions.yaml
  kubectl apply -f - <<END
apiVersion: v1
kind: Namespace
metadata: {name: argocd}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: argocd-cm, namespace: argocd, labels: {app.kubernetes.io/part-of: argocd}}
data:
  resource.customizations.health.networking.k8s.io_Ingress: 'return {status = "Healthy"}'
  resource.exclusions: |
    - {apiGroups: ['', discovery.k8s.io], kinds: [Endpoints, EndpointSlice]}
    - {apiGroups: [coordination.k8s.io], kinds: [Lease]}
---
apiVersion: v1
kind: Secret
metadata: {name: argocd-secret, namespace: argocd, labels: {app.kubernetes.io/part-of: argocd}}
stringData: {server.secretkey: example}
---
apiVersion: argoproj.io/v1alpha1
kind: AppProject
metadata: {name: default, namespace: argocd}
spec: {sourceRepos: ['*'], destinations: [{server: '*', namespace: '*'}]}
END
}

# It has no periodic refresh, a client whose rate limit is lifted, and more processors than by default.
start_argocd() {
  cd "$run" || exit
  set_up_argocd
  export PATH=$home/argocd/bin:$PATH
  export ARGOCD_FAKE_IN_CLUSTER=true ARGOCD_GPG_ENABLED=false ARGOCD_K8S_CLIENT_QPS=1000 ARGOCD_K8S_CLIENT_BURST=2000
  control run argocd-redis redis-server --bind 127.0.0.1 --save ''
  control run argocd-repo-server env ARGOCD_BINARY_NAME=argocd-repo-server argocd \
    --address 127.0.0.1 --redis 127.0.0.1:6379 --disable-tls --loglevel warn
  control run argocd-controller env ARGOCD_BINARY_NAME=argocd-application-controller argocd \
    --namespace argocd --redis 127.0.0.1:6379 --repo-server 127.0.0.1:8081 --repo-server-plaintext --loglevel warn \
    --status-processors 50 --operation-processors 25 --kubectl-parallelism-limit 50 --app-resync 0 --persist-resource-health
}
