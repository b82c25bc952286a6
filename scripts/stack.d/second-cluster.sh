# shellcheck shell=bash disable=SC2154
# A second Kubernetes, with one node, which starts on request. It has credentials and a network namespace of its own,
# so that its Services, DNS and ingress controller are its own too. A link joins that to the first one's.

# The stack's first process does the starting, so that the cluster outlives whoever has asked for it.
stand_by_for_second_cluster() {
  mkfifo second.request
  (read -r <second.request && start_second_cluster) &
}

start_second_cluster() {
  ip netns add second
  ip link add to-second type veth peer name to-first netns second
  ip address add 10.247.0.1/30 dev to-second
  ip link set to-second up
  ip route add "${second_node_ip%.*}.0/24" via 10.247.0.2
  install -d -m 755 second
  ln -s ../tls ../images.tar second
  nsenter --net=/run/netns/second "$self" init-second-cluster
}

init_second_cluster() {
  run=$run/second node_ip=$second_node_ip
  # shellcheck disable=SC2034
  etcd_ip=$node_ip
  export KUBECONFIG=$run/kubeconfig
  cd "$run" || exit
  [[ $tuning == off ]] || keep_data_in_memory etcd
  set_up_network
  ip address add 10.247.0.2/30 dev to-first
  ip link set to-first up
  ip route add 10.244.0.0/24 via 10.247.0.1
  start_control_plane
  set_up_pod_network
  start_further_node 3
  start_cluster_services node3
  await kubectl wait --for condition=Ready node/node3
  await kubectl get serviceaccount default
  await curl -s http://127.0.0.1
  touch ready
  wait
}

request_second_cluster() {
  local started=$SECONDS kubeconfig=$run/second/kubeconfig
  require_up
  # Opened for reading too, the pipe doesn't block once nobody else reads it.
  echo 1<>"$run/second.request"
  until [[ -e $run/second/ready ]]; do
    ((SECONDS - started < 180)) || die "the second cluster did not start: see $home/log and $run/second/*.log"
    sleep 0.2
  done
  if [[ ${TOWLINE_STACK_INSIDE:-} ]]; then
    echo "$kubeconfig"
    return
  fi
  if [[ ! -f $kubeconfig.outside ]]; then
    forward_ports "${second_forwards[@]}"
    make_outside_kubeconfig "$kubeconfig" second-api
  fi
  echo "$kubeconfig.outside"
}
