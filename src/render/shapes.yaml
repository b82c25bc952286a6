# Services that together take every branch of the renderer that examples/shop.yaml leaves out.
tenant: {id: acme, namespace: acme}

services:
  - id: stateless
    image: registry.test/app:1
    version: "1.2"
    command: [serve]
    args: ["--password=${PASSWORD}", "$HOME", ""]
    replicas: 3
    cpu: 200
    memory: 128
    timeout_seconds: 90
    min_ready_seconds: 2
    run_as_user: 0
    fs_group: 2000
    depends_on: [domain]
    node_selector: {example.com/pool: ""}
    tolerations:
      - {key: a, value: b, effect: NoSchedule}
      - {key: c, value: "", effect: PreferNoSchedule}
      - {key: d, effect: NoExecute}
    ports:
      - {port: 8443, protocol: https, inner: false, outer: true}
      - {port: 8080, protocol: http, outer: true, alias: APP}
      - {port: 53, protocol: udp, outer: true}
      - {port: 9000, inner: false}
    env:
      - {name: EMPTY}
      - {name: EMPTY_SECRET, secret: true}
      - {name: PASSWORD, value: hunter2, secret: true}
    config_files:
      - {path: /etc/empty, content: ""}
      - {path: /data/run.sh, content: "exec serve", executable: true}
      - {path: /etc/password, content: "${PASSWORD}"}
    volumes:
      - {name: data, path: /data, storage_class: fast}
      - {name: shared, path: /shared, type: shared, size: 2Gi}
      - {name: scratch, path: /scratch, type: memory, size: 64Mi}
    probes:
      readiness: {tcp: true, success_threshold: 2}
      liveness: {command: [check, "$HOME"], timeout: 3}
      startup: {http: "/up?full=1", port: 9000, initial_delay: 5, failure_threshold: 30}
    http_rules:
      - {domain: a.test, redirect_https: true, annotations: {ok.test/size: 8m, other.test/snippet: x}}
      - {domain: "*.b.test", path: /api, port: 8443}
    tcp_rules:
      - {port: 53, protocol: udp, type: load_balancer}
      - {port: 8443, node_port: 30443}
    autoscale: {max: 6, cpu_percent: 70, memory_percent: 80}
    plugins:
      - {id: migrate, kind: init, image: registry.test/migrate:1, command: [migrate], args: [up], memory: 32}
      - id: Log_Shipper
        image: registry.test/shipper:1
        cpu: 10
        env: [{name: PASSWORD, value: another, secret: true}]
        config: {level: info, tags: [], parent: null}

  - id: stateful
    kind: stateful
    image: registry.test/db:1
    memory: 256
    ports: [{port: 3306, protocol: mysql}]
    volumes:
      - {name: data, path: /data, size: 10Gi, storage_class: fast}
      - {name: backups, path: /backups, type: shared}
    autoscale: {min: 2, max: 3, memory_percent: 80}

  - id: bare-stateful
    kind: stateful
    image: registry.test/db:1
    replicas: 0
    plugins: [{id: agent, image: registry.test/agent:1}]

  - id: addresses
    kind: third_party
    ports:
      - {port: 80, outer: true}
      - {port: 443, protocol: grpc}
    endpoints:
      - {address: 192.0.2.1}
      - {address: 192.0.2.2}
      - {address: 192.0.2.3, port: 8080}
      - {address: "2001:db8::1"}
    probes:
      readiness: {http: /health}
    tcp_rules: [{port: 80}]

  - id: unprobed
    kind: third_party
    ports: [{port: 53, protocol: udp}]
    endpoints: [{address: 192.0.2.1}]

  - id: domain
    kind: third_party
    ports: [{port: 80, outer: true, alias: API}]
    endpoints: [{address: api.example.com, port: 8080}]
    http_rules: [{domain: api.test}]

  - id: options
    image: registry.test/app
    version: "7"
    cpu: 500
    cpu_request: 50
    memory_request: 32
    resources: {example.com/gpu: 1, ephemeral-storage: 1Gi}
    labels: {team: a, towline/pool: other}
    annotations: {example.com/note: any text}
    service_account: reader
    read_only_root: true
    spread: require
    run_as_user: 1000
    fs_group: 1000
    ports:
      - {port: 5353, service_port: 53, outer: true}
      - {port: 5353, service_port: 53, protocol: udp, outer: true}
    tcp_rules: [{port: 5353, protocol: tcp}, {port: 5353, protocol: udp, node_port: 30053}]
    http_rules: [{domain: options.test}]
    env:
      - {name: "Logging:Level", value: hunter2, secret: true}
      - {name: TOKEN, from_secret: {name: vault, key: token}}
      - {name: URL, value: "https://u:${TOKEN}@hunter2", secret: true}
      - {name: KEPT, value: "${env:TOKEN}", expand: false}
    config_files:
      - {path: /etc/logo, content: "AAEC\n/w==", base64: true}
      - {path: /etc/key, content: aHVudGVyMg==, base64: true, secret: true, mode: 0440}
    volumes: [{name: tmp, path: /tmp, type: scratch, size: 1Gi}, {name: media, path: /media, type: shared, claim: media}]
    probes:
      readiness: {grpc: true}
      liveness: {http: /up, https: true, headers: {Host: options.test}}
