# shellcheck shell=bash disable=SC2034
# The stack on a Docker engine: kind, and each server in a container on kind's network.

KIND=$TOOLS/kind-0.30.0
CLUSTER=dagwright$NUMBER
CONTROL_PLANE=$CLUSTER-control-plane
NODES="$CLUSTER-worker $CLUSTER-worker2"
BUSYBOX=busybox:1.37
PLAIN_PYTHON=python:$OLDEST_PYTHON-slim
MARIADB_CLIENT="docker exec --interactive $CLUSTER-mariadb mariadb"
PLATFORM=$(uname -s | tr '[:upper:]' '[:lower:]')-$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')

prepare() {
  [[ ! -x $KIND ]] || return 0
  say "Downloading kind to $KIND"
  mkdir -p "$TOOLS"
  curl -fsSL -o "$KIND" "https://kind.sigs.k8s.io/dl/v${KIND##*-}/kind-$PLATFORM"
  chmod +x "$KIND"
}

prepare_for_tests() { command -v chromium >/dev/null || "$ROOT/.venv/bin/playwright" install chromium; }

install_prometheus() { # FOLDER
  local version=3.5.0
  mkdir -p "$1"
  curl -fsSL "https://github.com/prometheus/prometheus/releases/download/v$version/prometheus-$version.$PLATFORM.tar.gz" |
    tar -xzf - -C "$1" --strip-components 1
}

# Docker Desktop shares only real paths, and on a Mac /var is a link.
volumes_folder() { (cd "$STATE/volumes" && pwd -P); }

start_cluster() {
  local mounts authentication
  mkdir "$STATE/volumes"
  mounts="[{hostPath: '$(volumes_folder)', containerPath: /var/volumes}]"
  authentication="[{hostPath: '$(cd "$STATE/authentication" && pwd -P)', containerPath: /etc/authentication}, ${mounts#[}"
  # This version of kind writes kubeadm's v1beta3, in which extraArgs is a map.
  "$KIND" create cluster --name "$CLUSTER" --kubeconfig "$KUBECONFIG" --config - <<YAML
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
nodes:
  - {role: control-plane, extraMounts: $authentication}
  - {role: worker, extraMounts: $mounts}
  - {role: worker, extraMounts: $mounts}
kubeadmConfigPatches:
  - |
    kind: ClusterConfiguration
    apiServer:
      extraArgs: {authentication-config: /etc/authentication/config.json}
      extraVolumes: [{name: authentication, hostPath: /etc/authentication, mountPath: /etc/authentication, readOnly: true}]
    controllerManager:
      extraArgs: {node-monitor-period: 1s, node-monitor-grace-period: $NODE_GRACE}
  - |
    kind: KubeletConfiguration
    nodeLeaseDurationSeconds: $NODE_LEASE_SECONDS
YAML
  # By default a volume is a folder of one node. With this, any node can mount it.
  kubectl --namespace local-path-storage patch configmap local-path-config --type merge \
    --patch '{"data": {"config.json": "{\"nodePathMap\": [], \"sharedFileSystemPath\": \"/var/volumes\"}"}}'
  # DNS and the provisioner must outlive a worker. The change also makes the provisioner start again, and read the above.
  keep_on_control_plane kube-system coredns
  keep_on_control_plane local-path-storage local-path-provisioner
}

keep_on_control_plane() { # NAMESPACE DEPLOYMENT
  kubectl --namespace "$1" patch deployment "$2" \
    --patch '{"spec": {"template": {"spec": {"nodeSelector": {"node-role.kubernetes.io/control-plane": ""}}}}}'
  kubectl --namespace "$1" rollout status "deployment/$2" --timeout 3m
}

restart_api() {
  docker exec "$CONTROL_PLANE" pkill -KILL -x kube-apiserver
  # The kubelet waits longer before each restart, up to five minutes.
  until_ok 360 kubectl get --raw /readyz
}

power_on() { docker start "$1" >/dev/null; }

power_off() {
  # kind has Docker restart a node that fails.
  docker update --restart no "$1" >/dev/null
  [[ $(docker inspect --format '{{.State.Running}}' "$1") == false ]] || docker kill "$1" >/dev/null
}

# A server that is stopped keeps its container, and with it its data.
serve() { # NAME DOCKER_CREATE_ARGUMENTS...
  docker container inspect "$CLUSTER-$1" >/dev/null 2>&1 || docker create --name "$CLUSTER-$1" --network kind "${@:2}" >/dev/null
  docker start "$CLUSTER-$1" >/dev/null
}

address_of() { docker inspect --format '{{.NetworkSettings.Networks.kind.IPAddress}}' "$CLUSTER-$1"; } # NAME

start_search() {
  local published=127.0.0.1:$((19200 + NUMBER))
  serve search --publish "$published:9200" --env discovery.type=single-node --env xpack.security.enabled=false \
    --env cluster.routing.allocation.disk.threshold_enabled=false --env 'ES_JAVA_OPTS=-Xms512m -Xmx512m' elasticsearch:9.1.5
  SEARCH_URL=http://$published
  SEARCH_POD_URL=http://$(address_of search):9200
}

stop_search() { docker stop "$CLUSTER-search" >/dev/null; }
resume_search() { docker start "$CLUSTER-search" >/dev/null; }

# The tests reach these by their addresses on kind's network, which only a Linux host can.
start_servers() {
  serve postgres --env POSTGRES_USER=tester --env POSTGRES_PASSWORD=test-password \
    --env 'POSTGRES_INITDB_ARGS=--encoding=UTF8 --locale=C' postgres:18
  serve mariadb --env MARIADB_ROOT_PASSWORD=test-password mariadb:10.11 --character-set-server=utf8mb4
  serve mail --env MP_SMTP_AUTH=tester:test-password --env MP_SMTP_AUTH_ALLOW_INSECURE=1 axllent/mailpit:v1.27
  HOST_IP=$(docker inspect --format '{{.NetworkSettings.Networks.kind.Gateway}}' "$CONTROL_PLANE")
  POSTGRES_IP=$(address_of postgres)
  MARIADB_IP=$(address_of mariadb)
  MAIL_IP=$(address_of mail)
}

build_for_nodes() { # IMAGE DOCKER_BUILD_ARGUMENT...
  docker build --quiet --tag "$@" >/dev/null
  "$KIND" load docker-image --name "$CLUSTER" --nodes "${NODES/ /,}" "$1"
  docker image rm "$1" >/dev/null
}

build_and_load() { build_for_nodes "$1" "$ROOT"; } # IMAGE
load_image() { build_for_nodes "$1" --build-arg "BASE=python:$(venv_version)-slim" --file "$2" "$3"; } # IMAGE DOCKERFILE FOLDER

# They are pulled now, so that no test waits for a registry.
load_task_images() {
  local node image
  for node in $NODES; do
    for image in "$BUSYBOX" "$PLAIN_PYTHON"; do docker exec "$node" crictl pull "$image" >/dev/null; done
  done
}

remove() {
  docker rm --force --volumes "$CLUSTER"-{search,postgres,mariadb,mail} >/dev/null 2>&1 || true
  "$KIND" delete cluster --name "$CLUSTER" --kubeconfig "$KUBECONFIG"
  # What pods wrote belongs to other users.
  [[ ! -d $STATE/volumes ]] || docker run --rm --volume "$(volumes_folder):/volumes" "$BUSYBOX" find /volumes -mindepth 1 -delete
}
