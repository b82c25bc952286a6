# shellcheck shell=bash disable=SC2154
# The stack's first process: sets up the namespaces, and supervises the components.

# Runs a component in its own process group, and starts it again whenever it dies.
keep() {
  local name=$1
  shift
  while :; do
    while [[ -e $name.off ]]; do sleep 0.2; done
    setsid "$@" >>"$name.log" 2>&1 &
    echo $! >"$name.pid"
    wait $! || true
    sleep 0.5
  done &
}

await() { until "$@" >/dev/null 2>&1; do sleep 0.2; done; }

set_up_network() {
  ip link set lo up
  # Each pod's interface would bring a link-local address, and Chromium aborts its connections when addresses change.
  if [[ -d /proc/sys/net/ipv6 ]]; then echo 1 >/proc/sys/net/ipv6/conf/default/addr_gen_mode; fi
  # A bridge with no address of its own borrows a pod's, and changes it when that pod goes.
  ip link add cni0 address 02:00:0a:f4:00:01 type bridge
  ip address add "$node_ip/24" dev cni0
  ip link set cni0 up
  ip route add 10.96.0.0/16 dev cni0
  # Addresses for servers that stand in for third-party endpoints.
  ip route add local 10.245.0.0/22 dev lo
}

# What the components write to fixed paths lands in the stack's folder, not on the host.
set_up_mounts() {
  mount --make-rshared /
  mount -t tmpfs tmpfs /run
  # crun refuses to run where it sees both versions of cgroups.
  if mountpoint -q /sys/fs/cgroup/unified; then umount /sys/fs/cgroup/unified; fi
  local path
  for path in /tmp/hostpath_pv /var/lib/kubelet /var/lib/cni /var/log/containers; do
    mkdir -p "$path" "mounts$path"
    mount --bind "mounts$path" "$path"
  done
  # The kubelet sets these, and no namespace holds them: the host would reboot on any kernel oops.
  for path in /proc/sys/{vm/{overcommit_memory,panic_on_oom},kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}}; do
    [[ -f $path ]] || continue
    cat "$path" >"mounts/${path##*/}"
    mount --bind "mounts/${path##*/}" "$path"
  done
}

# It outlasts a killed server, and no data need outlast the stack.
keep_data_in_memory() {
  local folder
  for folder in "$@"; do
    mkdir "$folder"
    mount -t tmpfs -o mode=700 tmpfs "$folder"
  done
}

init() {
  cd "$run" || exit
  set_up_mounts
  [[ $tuning == off ]] || keep_data_in_memory etcd postgres rabbitmq
  set_up_network
  make_certificates
  start_postgres
  start_rabbitmq
  start_zookeeper
  start_control_plane
  build_images
  start_nodes
  start_cluster_services node1
  serve_sockets
  stand_by_for_second_cluster
  await kubectl wait --for condition=Ready node/node1 node/node2
  await kubectl get serviceaccount default
  await pg_isready -h 127.0.0.1
  await grep -q 'Server startup complete' rabbitmq.log
  await curl -s http://127.0.0.1
  touch ready
  wait
}
