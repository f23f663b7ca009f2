# shellcheck shell=bash
# The images of the native stack. No registry may be in reach, so buildah makes each from Debian's and conda-forge's packages.

builder() { buildah --root "$TOOLS/images" --runroot "$STATE/images" "$@"; }
is_built() { builder inspect --type image "$1" >/dev/null 2>&1; }

# Base images are kept with the downloads. Their tags change with this file, so none is ever stale.
RECIPE=$(git hash-object "${BASH_SOURCE[0]}" | cut -c1-8)
DEBIAN=localhost/debian:$RECIPE
python_image() { echo "localhost/python:$1-$RECIPE"; } # VERSION

commit() { # IMAGE BASE FILES COMMAND_JSON
  local container
  container=$(builder from --pull-never "$2")
  builder add --quiet "$container" "$3" / >/dev/null
  builder config --env PATH=/usr/local/bin:/usr/bin:/bin --cmd "$4" "$container"
  builder commit --quiet --rm "$container" "$1" >/dev/null
  rm -rf "$3"
}

save() { builder push --quiet "$1" "docker-archive:$2:$1"; } # IMAGE FILE

# Each node imports this as it starts, since it is also the image of every pod's sandbox.
save_busybox() {
  local files=$STATE/busybox
  install -D /bin/busybox "$files/bin/busybox"
  install -d -m 1777 "$files/tmp"
  chroot "$files" /bin/busybox --install -s /bin
  commit "$BUSYBOX" scratch "$files" '["sleep", "inf"]'
  save "$BUSYBOX" "$STATE/busybox.tar"
  builder rmi "$BUSYBOX" >/dev/null
}

build_debian() {
  ! is_built "$DEBIAN" || return 0
  say "Building a base image from Debian's packages"
  local sources=/etc/apt/sources.list.d/debian.sources
  [[ -f $sources ]] || sources=/etc/apt/sources.list
  builder rmi --all --force >/dev/null
  # shellcheck source=/dev/null
  mmdebstrap --quiet --variant=essential --include=apt,ca-certificates,netbase,tzdata,libstdc++6 \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' \
    "$(source /etc/os-release && echo "$VERSION_CODENAME")" "$STATE/debian.tar" "$sources"
  commit "$DEBIAN" scratch "$STATE/debian.tar" '["bash"]'
}

# Like python:VERSION-slim, it has Python and pip under /usr/local with no bytecode, and trusts Debian's authorities.
build_python() { # VERSION
  ! is_built "$(python_image "$1")" || return 0
  build_debian
  say "Building a base image with Python $1"
  local files=$STATE/python prefix=$STATE/python/usr/local
  rm -rf "$files"
  "$PYTHON" "$ROOT/hack/conda_install.py" --used-at /usr/local "$prefix" "python=$1" pip
  # The libraries that Python needs come with programs, headers and manuals that the official image lacks.
  find "$prefix" -mindepth 1 -maxdepth 1 ! -name bin ! -name lib ! -name share ! -name ssl -exec rm -rf {} +
  find "$prefix/share" -mindepth 1 -maxdepth 1 ! -name zoneinfo ! -name terminfo -exec rm -rf {} +
  find "$prefix/bin" -mindepth 1 ! -name 'python*' ! -name 'pip*' -delete
  find "$prefix/lib" \( -name '*.pyc' -o -name '*.a' \) -delete
  rm -rf "$prefix/ssl"/{cacert.pem,cert.pem,certs}
  ln -s /etc/ssl/certs/ca-certificates.crt "$prefix/ssl/cert.pem"
  ln -s /etc/ssl/certs "$prefix/ssl/certs"
  commit "$(python_image "$1")" "$DEBIAN" "$files" '["python3"]'
}

load() { # IMAGE
  local node file imports=() import
  file=$(mktemp --dry-run "$STATE/image.XXXXXX")
  save "$1" "$file"
  for node in $NODES; do
    cluster node exec "$node" ctr --namespace k8s.io images import "$file" >/dev/null &
    imports+=($!)
  done
  for import in "${imports[@]}"; do wait "$import"; done
  rm "$file"
}

build_on_python() { # IMAGE VERSION BUILDAH_ARGUMENT...
  build_python "$2"
  builder build --quiet --isolation chroot --pull-never --build-arg "BASE=$(python_image "$2")" --tag "$1" "${@:3}" >/dev/null
  load "$1"
  builder rmi "$1" >/dev/null
}

build_and_load() { # IMAGE
  local version
  version=$(sed -n 's/^ARG BASE=python:\(3\.[0-9]*\)-slim$/\1/p' "$ROOT/Dockerfile")
  [[ $version ]] || die "the Dockerfile has no line like 'ARG BASE=python:3.N-slim' to take Python's version from"
  build_on_python "$1" "$version" --layers --volume /etc/ssl/certs:/etc/ssl/certs:ro \
    --build-arg PIP_CERT=/etc/ssl/certs/ca-certificates.crt "$ROOT"
}

load_image() { build_on_python "$1" "$(venv_version)" --file "$2" "$3"; } # IMAGE DOCKERFILE FOLDER

load_task_images() {
  build_python "$OLDEST_PYTHON"
  load "$PLAIN_PYTHON"
  # This is for load_image, so that no test waits for the download.
  build_python "$(venv_version)"
}

remove_images() { [[ ! -d $STATE/images ]] || { builder rm --all && builder rmi --prune; } >/dev/null; }
