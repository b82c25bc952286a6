# shellcheck shell=bash disable=SC2154
# Forwards the stack's ports to free ports of the host's 127.0.0.1. The way in is a Unix socket,
# so the stack's network needs no link to the host's.

# name:port inside:first port to try outside:address inside, if that is not 127.0.0.1
forwards=(broker:5672:5672 database:5432:5432 api:6443:6443 http:80:8080 https:443:8443 dashboard:9410:9410)
second_forwards=("second-api:6443:6444:$second_node_ip" "second-http:80:8081:$second_node_ip")

serve_sockets() {
  local forward name port address
  for forward in "${forwards[@]}" "${second_forwards[@]}"; do
    IFS=: read -r name port _ address <<<"$forward"
    keep "forward-$name" socat "UNIX-LISTEN:$run/sockets/$name,fork,unlink-early" \
      "TCP:${address:-127.0.0.1}:$port,nodelay"
  done
}

forward_ports() {
  local forward name port
  for forward in "$@"; do
    IFS=: read -r name _ port _ <<<"$forward"
    while [[ $(ss -Hltn "sport = :$port") ]]; do ((port++)); done
    setsid socat "TCP-LISTEN:$port,bind=127.0.0.1,fork,reuseaddr,nodelay" "UNIX-CONNECT:$run/sockets/$name" \
      </dev/null >/dev/null 2>&1 &
    echo $! >"$run/sockets/$name.pid"
    echo "$port" >"$run/sockets/$name.port"
  done
}

# Puts a copy of a kubeconfig beside it, which leads through the forward of that name.
make_outside_kubeconfig() {
  local file=$1 forward=$2
  sed "s|https://[0-9.]*:6443|https://127.0.0.1:$(port_of "$forward")|" "$file" >"$file.outside"
  chmod 600 "$file.outside"
  chown "${SUDO_UID:-0}" "$file.outside"
}

stop_forwarding() {
  local file
  for file in "$run"/sockets/*.pid; do
    if [[ -f $file ]] && grep -qsF "$run/sockets" "/proc/$(<"$file")/cmdline"; then kill -- "-$(<"$file")"; fi
  done
}

port_of() { cat "$run/sockets/$1.port"; }

require_up() { [[ -e $run/ready ]] || die "the stack is not up: run 'scripts/stack up'"; }

print_env() {
  require_up
  use_stack
  cat <<END
export AMQP_URL=amqp://guest:guest@127.0.0.1:$(port_of broker)/%2f
export DATABASE_URL=postgres://postgres@127.0.0.1:$(port_of database)/postgres
export KUBECONFIG=$run/kubeconfig.outside
export TOWLINE_REDIRECT_ANNOTATION=$TOWLINE_REDIRECT_ANNOTATION
export PATH="\$PATH:$home/kubernetes/bin:$home/services/bin"
END
  if [[ -f $run/demo.key ]]; then echo "export TOWLINE_SECRET_KEY_FILE=$run/demo.key"; fi
}

print_addresses() {
  require_up
  local forward
  for forward in "${forwards[@]}" "${second_forwards[@]}"; do
    [[ -f $run/sockets/${forward%%:*}.port ]] || continue
    printf '%-11s 127.0.0.1:%s\n' "${forward%%:*}" "$(port_of "${forward%%:*}")"
  done
}
