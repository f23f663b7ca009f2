# shellcheck shell=bash disable=SC2034
# The stack with no Docker engine: native-cluster, images from buildah, and OpenSearch behind a small proxy.

# shellcheck source=hack/backends/native-images.sh
source "$ROOT/hack/backends/native-images.sh"

NODES="node-1 node-2"
BUSYBOX=localhost/busybox:1
PLAIN_PYTHON=$(python_image "$OLDEST_PYTHON")
MARIADB_CLIENT=mariadb
NETWORK=10.231.$NUMBER
HOST_IP=$NETWORK.1
CONTROL_IP=$NETWORK.2
AS_NOBODY=(setpriv --reuid nobody --regid nogroup --clear-groups)
DEBS=(containerd runc containernetworking-plugins busybox-static iproute2 iptables conntrack mmdebstrap buildah
  curl openssl procps)
TEST_DEBS=(mariadb-server-core mariadb-client-core chromium fonts-dejavu-core)

cluster() {
  DIR=$STATE NETWORK=$NETWORK NODES=$NODES NODE_GRACE=$NODE_GRACE NODE_LEASE_SECONDS=$NODE_LEASE_SECONDS \
    PATH=$TOOLS/kubernetes/bin:$TOOLS/dns/bin:$PATH "$ROOT/hack/backends/native-cluster" "$@"
}

apt_install() {
  ! dpkg -s "$@" >/dev/null 2>&1 || return 0
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

prepare() {
  local missing=()
  [[ $(uname -s) == Linux ]] || missing+=("Linux")
  command -v apt-get >/dev/null || missing+=("Debian's apt-get")
  [[ -d /sys/fs/cgroup/memory ]] || missing+=("cgroup v1")
  [[ $EUID == 0 ]] || missing+=("root")
  ((${#missing[@]} == 0)) || die "no Docker engine answers, so kind cannot run, and the cluster that runs without" \
    "one needs what this shell lacks: $(printf '%s, ' "${missing[@]}" | sed 's/, $//')." \
    "Start Docker, or use 'make fast' and 'dagwright run', which need no cluster."
  [[ -f $STATE/env ]] || cat >&2 <<TEXT
No Docker engine answers, so Kubernetes will run directly on this host, in namespaces of its own.
That needs root. Unless they are there already, it installs
  from Debian:       ${DEBS[*]}
  from conda-forge:  Kubernetes 1.34, etcd, CoreDNS, helm, OpenSearch and Python, under $TOOLS
and for the tests, though not for the demo,
  from Debian:       ${TEST_DEBS[*]}, and Prometheus under $TOOLS
  from conda-forge:  PostgreSQL, MySQL, Mailpit, SeaweedFS and oauth2-proxy, under $TOOLS
It adds a network link, and routes that keep $NETWORK.0/24, 10.232.0.0/22 and 10.233.0.0/24 on this host.
TEXT
  apt_install "${DEBS[@]}"
  install_kubernetes
  conda_install dns coredns
}

prepare_for_tests() { apt_install "${TEST_DEBS[@]}"; }

# Unpacked, since installing would start a service. Debian 13 has promtool in a package of its own.
install_prometheus() ( # FOLDER
  mkdir -p "$1"
  cd "$1" || exit
  apt-get update -qq
  apt-cache pkgnames prom | grep -xE 'prometheus|promtool' | xargs apt-get download -qq -o APT::Sandbox::User=root
  for package in ./*.deb; do dpkg --extract "$package" . && rm "$package"; done
  ln -sf usr/bin/{prometheus,promtool} .
)

start_cluster() {
  save_busybox
  cluster up
  offer_volumes
}

restart_api() { cluster restart-api; }
power_on() { cluster node start "$1"; }
power_off() { cluster node kill "$1"; }

# The servers live beside the control plane, so they outlive a node and end with the cluster.
start_search() {
  SEARCH_URL=http://$CONTROL_IP:9200 SEARCH_POD_URL=http://$CONTROL_IP:9200
  [[ ! -d $STATE/search ]] || return 0
  conda_install search opensearch=3.5
  say "Starting OpenSearch"
  local program home=$STATE/search
  program=$(readlink -f "$TOOLS/search/bin/opensearch")
  cp -a --reflink=auto "${program%/bin/opensearch}" "$home"
  rm -rf "$home/plugins"
  mkdir -p "$home"/{plugins,logs,data}
  chown -R nobody "$home"
  resume_search
  cluster spawn search-proxy "$PYTHON" "$ROOT/hack/search_proxy.py" "$CONTROL_IP" 9200 http://127.0.0.1:9201
}

resume_search() {
  cluster spawn opensearch "${AS_NOBODY[@]}" env \
    "OPENSEARCH_JAVA_HOME=$TOOLS/search/lib/jvm" "OPENSEARCH_JAVA_OPTS=-Xms512m -Xmx512m -XX:TieredStopAtLevel=1" \
    "$STATE/search/bin/opensearch" -p "$STATE/search/pid" -E discovery.type=single-node -E http.port=9201 \
    -E cluster.routing.allocation.disk.threshold_enabled=false
}

stop_search() {
  cluster exec kill "$(cat "$STATE/search/pid")"
  until_ok 60 test ! -f "$STATE/search/pid"
}

start_servers() {
  POSTGRES_IP=$CONTROL_IP MARIADB_IP=$CONTROL_IP MAIL_IP=$CONTROL_IP
  offer_volumes
  [[ ! -d $STATE/servers ]] || return 0
  say "Starting PostgreSQL, MariaDB and Mailpit"
  local home=$STATE/servers bin=$TOOLS/servers/bin
  install -d -o nobody "$home"
  echo test-password >"$home/password"
  (cd "$home" && "${AS_NOBODY[@]}" "$bin/initdb" -D postgres -U tester --pwfile password -A scram-sha-256 -E UTF8 --locale C --no-sync >/dev/null)
  echo "host all all all scram-sha-256" >>"$home/postgres/pg_hba.conf"
  cluster spawn postgres "${AS_NOBODY[@]}" "$bin/postgres" -D "$home/postgres" -h "$CONTROL_IP" -k "$home" -F -c timezone=UTC
  "${AS_NOBODY[@]}" mariadb-install-db --no-defaults --datadir="$home/mariadb" --skip-test-db --skip-name-resolve >/dev/null 2>&1
  echo "GRANT ALL ON *.* TO root@'%' IDENTIFIED BY 'test-password';" >"$home/init.sql"
  cluster spawn mariadb "${AS_NOBODY[@]}" /usr/sbin/mariadbd --no-defaults --datadir="$home/mariadb" --skip-name-resolve \
    --socket="$home/mariadb.sock" --bind-address="$CONTROL_IP" --init-file="$home/init.sql" --character-set-server=utf8mb4
  cluster spawn mail "${AS_NOBODY[@]}" env MP_SMTP_AUTH=tester:test-password "$bin/mailpit" --smtp "$CONTROL_IP:1025" \
    --listen "$CONTROL_IP:8025" --smtp-auth-allow-insecure --smtp-disable-rdns --disable-version-check --database "$home/mail.db"
}

# There is no provisioner, so a stock of volumes waits for the store and for workspaces. Both nodes see their folders.
offer_volumes() {
  local name free
  free=$(kubectl get persistentvolumes --no-headers 2>/dev/null | grep -c Available || true)
  for ((; free < 40; free++)); do
    name=stock-$RANDOM-$RANDOM
    install -d -m 777 "$STATE/volumes/$name"
    echo "---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: $name}, spec: {capacity: {storage: 10Gi},
 accessModes: [ReadWriteOnce, ReadWriteMany], hostPath: {path: $STATE/volumes/$name}}}"
  done | { grep . | kubectl create -f - >/dev/null 2>&1 || true; }
}

remove() {
  cluster down
  remove_images
}
