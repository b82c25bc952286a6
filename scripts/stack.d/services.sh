# shellcheck shell=bash disable=SC2154
# PostgreSQL, RabbitMQ and ZooKeeper. The first two also speak TLS, under a private CA.

make_certificates() {
  local new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365) name
  local hosts=DNS:localhost,IP:127.0.0.1,IP:$node_ip,IP:$second_node_ip,IP:10.96.0.1
  mkdir tls
  for name in ca other-ca; do
    "${new[@]}" -subj "/CN=$name" -keyout "tls/$name.key" -out "tls/$name.crt"
  done
  for name in server client; do
    "${new[@]}" -subj "/CN=$name" -keyout "tls/$name.key" -out "tls/$name.crt" -CA tls/ca.crt -CAkey tls/ca.key \
      -addext basicConstraints=CA:false -addext "subjectAltName=$hosts"
  done
}

start_postgres() {
  local as_nobody=(setpriv --reuid nobody --regid nogroup --clear-groups)
  install -d -o nobody postgres
  "${as_nobody[@]}" initdb -D postgres -U postgres -A trust -E UTF8 --no-locale >/dev/null
  install -o nobody -m 600 tls/server.{crt,key} postgres
  # Only these two are trusted, so that there are passwords to get wrong.
  printf 'host all postgres,owner all trust\nhost all all all scram-sha-256\n' >postgres/pg_hba.conf
  local settings=(-c max_connections=400 -c ssl=on)
  [[ $tuning == off ]] || settings+=(-c shared_preload_libraries=plpgsql -c full_page_writes=off)
  keep postgres "${as_nobody[@]}" postgres -D "$run/postgres" -k '' -h '*' "${settings[@]}"
}

start_rabbitmq() {
  mkdir -p rabbitmq
  echo '[].' >rabbitmq/plugins
  cat >rabbitmq/rabbitmq.conf <<END
loopback_users = none
listeners.ssl.default = 5671
ssl_options.cacertfile = $run/tls/ca.crt
ssl_options.certfile = $run/tls/server.crt
ssl_options.keyfile = $run/tls/server.key
ssl_options.verify = verify_none
ssl_options.fail_if_no_peer_cert = false
END
  # The +sbwt flags keep idle Erlang schedulers from spinning, and a single scheduler has no other to wake.
  local flags='+sbwt none +sbwtdcpu none +sbwtdio none -rabbit channel_tick_interval 1000'
  [[ $tuning == off ]] || flags+=' +S 1'
  keep rabbitmq env HOME="$run/rabbitmq" RABBITMQ_NODENAME=rabbit@localhost RABBITMQ_LOGS=- \
    RABBITMQ_CONFIG_FILE="$run/rabbitmq/rabbitmq.conf" RABBITMQ_ENABLED_PLUGINS_FILE="$run/rabbitmq/plugins" \
    RABBITMQ_MNESIA_BASE="$run/rabbitmq" RABBITMQ_LOG_BASE="$run/rabbitmq" \
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS="$flags" rabbitmq-server
}

start_zookeeper() {
  keep zookeeper java -Xmx128m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Dzookeeper.admin.enableServer=false \
    -cp /usr/share/java/zookeeper.jar org.apache.zookeeper.server.ZooKeeperServerMain 2181 "$run/zookeeper"
}
