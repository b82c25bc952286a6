# Towline with all that it needs, for trying it out. The passwords are examples, so every port is
# on 127.0.0.1 only.
#
#   docker compose up --detach --wait --scale worker=3
#   docker compose exec worker towline deploy -f /examples/hello.yaml
#   curl http://hello.localhost:8080
name: towline

services:
  worker:
    build: .
    image: towline:local
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    stop_grace_period: 15s
    environment:
      AMQP_URL: amqp://towline:towline@rabbitmq/%2f
      DATABASE_URL: postgres://towline:towline@postgres/towline
      KUBECONFIG: /kube/config
      TOWLINE_DRIFT: ${TOWLINE_DRIFT:-report}
      TOWLINE_HTTP_TOKEN: ${TOWLINE_HTTP_TOKEN:-towline}
      TOWLINE_REDIRECT_ANNOTATION: traefik.ingress.kubernetes.io/router.middlewares=kube-system-to-https@kubernetescrd
      TOWLINE_SECRET_KEY_FILE: /key/towline.key
      # k3s enforces network policies, and its ingress controller runs there.
      TOWLINE_TRUSTED_NAMESPACES: kube-system
    volumes:
      - key:/key:ro
      - kubeconfig:/kube:ro
      - ./examples:/examples:ro
    # Docker chooses a free port for each worker: `docker compose ps` shows which.
    ports: ["127.0.0.1::9410"]
    healthcheck:
      test: [CMD, /usr/local/bin/towline, ready]
      interval: 5s
      start_period: 30s
    depends_on:
      rabbitmq: {condition: service_healthy}
      postgres: {condition: service_healthy}
      k3s: {condition: service_healthy}
      key: {condition: service_completed_successfully}

  # Makes the key that seals the secrets, unless its volume has one.
  key:
    image: towline:local
    pull_policy: never
    command: [seal, --new-key, /key/towline.key]
    network_mode: none
    read_only: true
    cap_drop: [ALL]
    volumes: ["key:/key"]

  rabbitmq:
    image: rabbitmq:4.2.5-management
    # The broker keeps its data under its host name.
    hostname: rabbitmq
    restart: unless-stopped
    environment:
      RABBITMQ_DEFAULT_USER: towline
      RABBITMQ_DEFAULT_PASS: towline
    volumes: ["rabbitmq:/var/lib/rabbitmq"]
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
    healthcheck:
      # Not rabbitmq-diagnostics: run as root at the first start, it makes a cookie that the broker can't read.
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/5672"]
      interval: 5s
      start_period: 60s

  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: towline
      POSTGRES_PASSWORD: towline
    volumes: ["postgres:/var/lib/postgresql"]
    ports: ["127.0.0.1:5432:5432"]
    healthcheck:
      # Over TCP, which the server that only initialises the database doesn't listen on.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, towline]
      interval: 5s
      start_period: 60s

  k3s:
    image: rancher/k3s:v1.34.3-k3s1
    hostname: k3s
    command: [server, --tls-san, k3s]
    # k3s keeps its node's address with its data, and can fail to start under another.
    networks:
      default: {ipv4_address: "${TOWLINE_COMPOSE_NETWORK:-10.241.0}.2"}
    privileged: true
    restart: unless-stopped
    tmpfs: [/run, /var/run]
    ulimits:
      nproc: 65535
      nofile: 65535
    volumes:
      - k3s:/var/lib/rancher/k3s
      # The node's password, without which a new container can't register under the same name.
      - k3s-node:/etc/rancher/node
      - kubeconfig:/kube
      - ./deploy/compose/to-https.yaml:/var/lib/rancher/k3s/server/manifests/to-https.yaml:ro
    ports: ["127.0.0.1:6443:6443", "127.0.0.1:8080:80", "127.0.0.1:8443:443"]
    healthcheck:
      # k3s writes a kubeconfig for 127.0.0.1. It is healthy once the workers have one for its name.
      test:
        - CMD-SHELL
        - >-
          kubectl get --raw /readyz
          && sed s/127.0.0.1/k3s/ /etc/rancher/k3s/k3s.yaml >/kube/next
          && chmod 644 /kube/next && mv /kube/next /kube/config
      interval: 5s
      start_period: 120s

networks:
  default:
    ipam:
      config:
        - subnet: ${TOWLINE_COMPOSE_NETWORK:-10.241.0}.0/24
          gateway: ${TOWLINE_COMPOSE_NETWORK:-10.241.0}.1
          # The other containers get their addresses from here, so none takes that of k3s.
          ip_range: ${TOWLINE_COMPOSE_NETWORK:-10.241.0}.128/25

volumes:
  key:
  rabbitmq:
  postgres:
  k3s:
  k3s-node:
  kubeconfig:
