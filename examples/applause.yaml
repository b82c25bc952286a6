# An applause meter for a live talk, as an untrusted tenant would run it. The audience claps on a page,
# an API counts the claps in etcd, and a timekeeper starts the count again every ten minutes.
# On the local stack: towline deploy -f examples/applause.yaml, then open applause.test.
tenant:
  id: talks
  pod_security: restricted
  isolated: true
  quota: {cpu: 3000, memory: 1Gi, pods: 10}

x-locked-down: &locked-down
  run_as_user: 65532
  read_only_root: true
  cpu: 200
  cpu_request: 10
  memory: 32
  memory_request: 8

services:
  # The count matters only for minutes, so it needs no lasting volume.
  - <<: *locked-down
    id: counts
    image: localhost/etcd:1
    strategy: recreate
    memory: 128
    memory_request: 32
    command: [etcd, --data-dir=/data/etcd, "--listen-client-urls=http://0.0.0.0:2379", "--advertise-client-urls=http://counts:2379"]
    ports: [{port: 2379, protocol: grpc, alias: COUNTS}]
    env: [{name: COUNTS_URL, value: "http://${COUNTS_HOST}:${COUNTS_PORT}/v3/kv", scope: outer}]
    volumes: [{name: data, path: /data, type: scratch, size: 256Mi}]
    probes:
      readiness: {grpc: true, timeout: 3}
      liveness: {grpc: true, initial_delay: 30, period: 10, timeout: 3}

  - <<: *locked-down
    id: claps
    image: localhost/web:1
    replicas: 2
    depends_on: [counts]
    command: &serve [sh, -c, "trap exit TERM; httpd -f -p 8080 -h /srv & wait"]
    ports: [{port: 8080, service_port: 80, protocol: http, outer: true}]
    http_rules: [{domain: applause.test, path: /cgi-bin}]
    config_files:
      - path: /srv/cgi-bin/clap
        mode: "0555"
        expand: false
        content: |
          #!/bin/sh
          # etcd counts how often a key was written, as the key's version.
          ask() { wget -qO- --post-data '{"key": "Y2xhcHM="}' "${COUNTS_URL}/$1"; }
          [ "$REQUEST_METHOD" = POST ] && ask put >/dev/null
          count=$(ask range | sed -n 's/.*"version":"\([0-9]*\)".*/\1/p')
          printf 'Content-Type: text/plain\r\n\r\n%s\n' "${count:-0}"

  - <<: *locked-down
    id: page
    image: localhost/web:1
    command: *serve
    ports: [{port: 8080, service_port: 80, protocol: http, outer: true}]
    http_rules: [{domain: applause.test}]
    probes: {readiness: {http: /}}
    config_files:
      - path: /srv/index.html
        content: |
          <!doctype html>
          <title>Applause</title>
          <form method="post" action="/cgi-bin/clap" target="count"><button>Clap</button></form>
          <iframe name="count" src="/cgi-bin/clap" title="Claps so far"></iframe>

  - <<: *locked-down
    id: timekeeper
    image: localhost/web:1
    depends_on: [counts]
    command:
      - sh
      - -c
      - |
        trap exit TERM
        while sleep 600 & wait $!; do wget -qO- --post-data '{"key": "Y2xhcHM="}' "$COUNTS_URL/deleterange"; done
