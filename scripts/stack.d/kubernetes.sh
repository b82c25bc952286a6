# shellcheck shell=bash disable=SC2154
# A Kubernetes with two nodes, DNS, an ingress controller, a default storage class and a few images.

# Each kubelet reads the statistics of both nodes' containers, and nothing uses them.
statistics_interval=50s

start_control_plane() {
  local token gate flags=()
  token=$(openssl rand -hex 16)
  openssl genrsa -out accounts.key 2048
  install -m 600 /dev/stdin tokens.csv <<<"$token,admin,admin,system:masters"
  install -m 600 /dev/stdin kubeconfig <<END
apiVersion: v1
kind: Config
current-context: local
contexts: [{name: local, context: {cluster: local, user: admin}}]
clusters: [{name: local, cluster: {server: "https://$node_ip:6443", certificate-authority: $run/tls/ca.crt}}]
users: [{name: admin, user: {token: "$token"}}]
END
  keep etcd etcd --data-dir etcd --listen-peer-urls http://127.0.0.1:2380 \
    --listen-client-urls "http://$etcd_ip:2379" --advertise-client-urls "http://$etcd_ip:2379"
  # The first needs a newer etcd, and the second is on from 1.32. Each version knows only some gates.
  for gate in SizeBasedListCostEstimate=false RelaxedEnvironmentVariableValidation=true; do
    if kube-apiserver --help | grep "${gate%=*}" >/dev/null; then flags+=(--feature-gates "$gate"); fi
  done
  [[ $tuning == off ]] || flags+=(--enable-priority-and-fairness=false)
  keep apiserver kube-apiserver --etcd-servers "http://$etcd_ip:2379" --advertise-address "$node_ip" \
    --tls-cert-file tls/server.crt --tls-private-key-file tls/server.key \
    --token-auth-file tokens.csv --authorization-mode RBAC --service-cluster-ip-range 10.96.0.0/16 \
    --service-account-issuer https://kubernetes.default.svc --service-account-key-file accounts.key \
    --service-account-signing-key-file accounts.key --kubelet-preferred-address-types InternalIP "${flags[@]}"
  await kubectl get --raw /readyz
  # At its default of 20 requests a second, the controller manager would be what benchmarks measure.
  keep controller-manager kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 \
    --service-account-private-key-file accounts.key --root-ca-file tls/ca.crt \
    --kube-api-qps 1000 --kube-api-burst 2000 --enable-hostpath-provisioner \
    --feature-gates MaxUnavailableStatefulSet=true
  keep scheduler kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
  kubectl apply -f - <<END
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: local, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
provisioner: kubernetes.io/host-path
allowVolumeExpansion: true
END
}

# Every image is the same busybox layer with another command. One more layer holds etcd, which speaks gRPC.
build_images() {
  local busybox applet name layers digests manifest=()
  # A container's first process ignores SIGTERM unless it traps it.
  local trap="trap 'exit 0' TERM;" serve="httpd -f -p 8080 -h /www & wait"
  local -A commands=(
    [pause:1]="$trap sleep 2147483647 & wait"
    [web:1]="$trap echo v1 >/www/index.html; $serve"
    [web:2]="$trap echo v2 >/www/index.html; $serve"
    [crash:1]="echo fatal: no config; exit 3"
    [etcd:1]="exec etcd"
  )
  busybox=$(find "$home/node" -type f -path '*bin/busybox')
  install -d images/root/bin
  install -d -m 777 images/root/{tmp,www}
  install "$busybox" images/root/bin
  for applet in $("$busybox" --list); do [[ $applet == busybox ]] || ln -s busybox "images/root/bin/$applet"; done
  tar -C images/root -cf images/layer.tar bin tmp www
  tar -C "$home/kubernetes" -cf images/etcd.tar bin/etcd
  for name in "${!commands[@]}"; do
    layers=(layer.tar)
    [[ $name != etcd:* ]] || layers+=(etcd.tar)
    digests=$(cd images && sha256sum "${layers[@]}" | sed 's/^\([^ ]*\).*/"sha256:\1"/' | paste -sd,)
    cat >"images/${name/:/-}.json" <<END
{"architecture": "amd64", "os": "linux", "rootfs": {"type": "layers", "diff_ids": [$digests]},
 "config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "${commands[$name]}"]}}
END
    manifest+=("{\"Config\": \"${name/:/-}.json\", \"RepoTags\": [\"localhost/$name\"],
      \"Layers\": [$(printf '"%s"\n' "${layers[@]}" | paste -sd,)]}")
  done
  (IFS=, && echo "[${manifest[*]}]") >images/manifest.json
  (cd images && tar -c layer.tar etcd.tar ./*.json) >images.tar
}

# Both nodes' pods are on one bridge, and draw on one pool of addresses.
set_up_pod_network() {
  mkdir cni
  cat >cni/10-pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true,
 "hairpinMode": true, "ipam": {"type": "host-local", "dataDir": "$run/ipam",
 "ranges": [[{"subnet": "${node_ip%.*}.0/24"}]], "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
}

# The suffix tells a further node's components and files from the first one's.
start_containerd() {
  local suffix=$1
  # A sandboxed root may not lower OOM scores, and no pod starts if containerd tries.
  cat >"containerd$suffix.toml" <<END
version = 2
root = "$run/containerd$suffix"
state = "/run/containerd$suffix"
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc = { address = "/run/containerd$suffix/containerd.sock" }
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:1"
  restrict_oom_score_adj = true
  disable_apparmor = true
  cni = { bin_dir = "$home/node/usr/lib/cni", conf_dir = "$run/cni" }
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options = { BinaryName = "$home/runtime/bin/crun" }
END
  keep "containerd$suffix" containerd -c "containerd$suffix.toml"
  await ctr -a "/run/containerd$suffix/containerd.sock" version
  ctr -a "/run/containerd$suffix/containerd.sock" -n k8s.io images import images.tar
}

# It prints what all kubelets have in common.
kubelet_settings() {
  local suffix=$1
  cat <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd$suffix/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
clusterDNS: [$node_ip]
clusterDomain: cluster.local
evictionHard: {memory.available: 100Mi}
failSwapOn: false
imageGCHighThresholdPercent: 100
maxPods: 250
podLogsDir: $run/pod-logs$suffix
resolvConf: ""
END
}

start_first_node() {
  start_containerd ""
  kubelet_settings "" >kubelet.yaml
  keep kubelet kubelet --config kubelet.yaml --kubeconfig kubeconfig --hostname-override node1 --node-ip "$node_ip" \
    --housekeeping-interval "$statistics_interval"
}

# Any further arguments are lines of its kubelet's settings.
start_further_node() {
  local suffix=$1
  start_containerd "$suffix"
  # With cgroups for its pods, each kubelet would take the other's for leftovers, and end their processes.
  cat <(kubelet_settings "$suffix") - >"kubelet$suffix.yaml" <<END
cgroupsPerQOS: false
enforceNodeAllocatable: []
healthzPort: 0
port: 10251
$(printf '%s\n' "${@:2}")
END
  keep "kubelet$suffix" kubelet --config "kubelet$suffix.yaml" --kubeconfig kubeconfig \
    --hostname-override "node$suffix" --node-ip "$node_ip" --root-dir "$run/kubelet$suffix" \
    --cert-dir "$run/kubelet$suffix/pki" --housekeeping-interval "$statistics_interval"
}

start_nodes() {
  set_up_pod_network
  start_first_node
  # It is tainted, so that draining it moves only the pods that asked to be there.
  start_further_node 2 'registerWithTaints: [{key: stack/spare, effect: NoSchedule}]'
}

start_ingress() {
  set_up_gateway
  # Without a default certificate, Traefik makes a new RSA key at every change of a route.
  cat >middlewares.yaml <<END
http: {middlewares: {to-https: {redirectScheme: {scheme: https}}}}
tls: {stores: {default: {defaultCertificate: {certFile: $run/tls/server.crt, keyFile: $run/tls/server.key}}}}
END
  # Traefik gives a router to one kind of entry point, so the secure one turns TLS on for all.
  keep ingress traefik --providers.kubernetesingress --providers.kubernetesingress.allowexternalnameservices \
    --providers.kubernetesgateway --providers.kubernetesgateway.throttleduration=200ms \
    --providers.kubernetesingress.throttleduration=200ms --serverstransport.insecureskipverify \
    --providers.file.filename=middlewares.yaml --providers.providersthrottleduration=200ms \
    --entrypoints.web.address=:80 --entrypoints.websecure.address=:443 --entrypoints.websecure.http.tls \
    --global.checknewversion=false --global.sendanonymoususage=false
}

# The argument names the node that kube-proxy runs on.
start_cluster_services() {
  # Without masquerading, a pod's call to a Service would need the host's br_netfilter module.
  keep proxy kube-proxy --kubeconfig kubeconfig --hostname-override "$1" --proxy-mode nftables \
    --cluster-cidr "${node_ip%.*}.0/24" --masquerade-all --conntrack-max-per-core 0
  printf '.:53 {\n bind %s\n kubernetes cluster.local {\n  kubeconfig %s local\n }\n}\n' "$node_ip" "$KUBECONFIG" >Corefile
  keep dns coredns -conf Corefile
  start_ingress
}
