# shellcheck shell=bash disable=SC2154
# Installs the stack's programs, all but a few system tools under the stack's own folder.

micromamba_release=2.3.3-0
kubernetes_version=${TOWLINE_STACK_KUBERNETES:-1.34.3}
kubernetes_programs=(kubernetes-{server,node,client}"=$kubernetes_version" etcd=3.4.16 coredns=1.8.4 traefik=3.7.1 kubernetes-helm=4.2.0)
service_programs=("rabbitmq-server=${TOWLINE_STACK_RABBITMQ:-4.2.5}" "postgresql=${TOWLINE_STACK_POSTGRES:-18.6}")
# It starts a container with a fraction of the CPU that runc takes.
runtime_programs=(crun=1.23.1)
argocd_programs=(argocd-cli=3.4.3 redis-server=8.6.2)
python_programs=(python=3.12 pyrage=1.2.5)
test_programs=(cargo-nextest=0.9.132)
tool_programs=(cargo-deny=0.19.0 deno=2.8.0 docker-compose=5.5.1 kubernetes-helm=4.2.0 mypy=2.3.0 ruff=0.16.9)
system_packages=(ca-certificates conntrack curl iproute2 libc-ares2 libevent-2.1-7 libseccomp2 nftables openssl procps socat zookeeper)
# Unpacked, not installed: they conflict with packages that people have, such as Docker's containerd.
unpacked_packages=(containerd containernetworking-plugins busybox-static)

conda_install() {
  local prefix=$home/$1 micromamba
  shift
  [[ -f $prefix/.pins && $(<"$prefix/.pins") == "$*" ]] && return
  echo "stack: installing into $prefix: $*" >&2
  micromamba=$(command -v micromamba) || {
    micromamba=$home/micromamba
    [[ -x $micromamba ]] || {
      curl -fsSL -o "$micromamba" \
        "https://github.com/mamba-org/micromamba-releases/releases/download/$micromamba_release/micromamba-linux-64"
      chmod +x "$micromamba"
    }
  }
  rm -rf "$prefix"
  MAMBA_REGISTER_ENVS=false "$micromamba" create -qy -r "$home/mamba" -p "$prefix" --override-channels -c conda-forge "$@" >/dev/null
  echo "$*" >"$prefix/.pins"
}

unpack() {
  local folder=$home/$1 scratch=$home/$1.partial package
  shift
  [[ -d $folder ]] && return
  echo "stack: unpacking into $folder: $*" >&2
  rm -rf "$scratch" && mkdir "$scratch"
  apt-get update -qq
  (cd "$scratch" && apt-get download -qq -o APT::Sandbox::User=root "$@")
  for package in "$scratch"/*.deb; do dpkg -x "$package" "$scratch" && rm "$package"; done
  mv "$scratch" "$folder"
}

nextest() {
  make_home
  conda_install nextest "${test_programs[@]}"
  echo "$home/nextest/bin/cargo-nextest"
}

make_home() {
  install -d -m 755 "$home"
  [[ -O $home ]] || die "$home belongs to another user: remove it, or set TOWLINE_STACK_HOME"
}

tools() {
  make_home
  "$parts/../need" ca-certificates curl
  conda_install tools "${tool_programs[@]}"
  # Installing it would start a server. From Debian 13 on, promtool is a package of its own.
  unpack promtool "$(apt-cache show promtool &>/dev/null && echo promtool || echo prometheus)" >&2
  ln -sf "$home/promtool/usr/bin/promtool" "$home/tools/bin"
  echo "$home/tools/bin"
}

install_programs() {
  make_home
  "$parts/../need" "${system_packages[@]}"
  unpack node "${unpacked_packages[@]}"
  # Some tests start these, and installing them would start servers too.
  unpack neighbours pgbouncer prometheus
  unpack registry docker-registry
  conda_install kubernetes "${kubernetes_programs[@]}"
  conda_install runtime "${runtime_programs[@]}"
  conda_install services "${service_programs[@]}"
  conda_install python "${python_programs[@]}"
}

install_argocd() {
  make_home
  "$parts/../need" git
  conda_install argocd "${argocd_programs[@]}"
}
