"""Picks out of a task's settings what a pod needs to fetch code or install packages. It leaves the task's Secrets."""

import re
from collections.abc import Iterator

from dagwright.api.fields import Json, map_at, maps_at
from dagwright.api.names import MAIN, connection_prefix
from dagwright.api.task import Connection, EnvVar, TaskSettings

_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_AUTHORITIES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO")
_FOR_FETCHING = (*_PROXIES, *map(str.lower, _PROXIES), *_AUTHORITIES, "TMPDIR")
_FOR_COMPILING = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CMAKE_ARGS", "PKG_CONFIG_PATH")
_FOR_INSTALLING = (*_FOR_FETCHING, *_FOR_COMPILING, "HOME", "XDG_CONFIG_HOME", "PATH", "LD_LIBRARY_PATH", "NETRC")
# Every variable of pip and uv counts. Only these can be picked out of a Secret or a ConfigMap that has other keys too.
_OF_PIP = ("INDEX_URL", "EXTRA_INDEX_URL", "FIND_LINKS", "NO_INDEX", "TRUSTED_HOST", "CERT", "PROXY", "CONFIG_FILE")
_OF_UV = ("DEFAULT_INDEX", "INDEX", "INDEX_URL", "EXTRA_INDEX_URL", "FIND_LINKS", "INSECURE_HOST")
_OF_INSTALLERS = (*(f"PIP_{name}" for name in (*_OF_PIP, "CONSTRAINT")), *(f"UV_{name}" for name in _OF_UV))
_INSTALLERS_PREFIX = re.compile(r"PIP_|UV_(INDEX_\w+)?")
_FETCHING_MOUNT = re.compile(r"/tmp|/etc/(ssl/certs|pki/tls/certs|pki/ca-trust)(/.*)?")
_INSTALLING_MOUNT = re.compile(r".*/(pip\.conf|uv\.toml|\.netrc|\.pip|\.config|(\.config|xdg|etc)/(pip|uv))")
_REFERENCE = re.compile(r"\$\(([-.\w]+)\)")

# These decide where a pod may run, and as whom. The others decide what it finds, and so belong to a key of the store.
_PLACING = (
    "nodeSelector",
    "tolerations",
    "priorityClassName",
    "runtimeClassName",
    "schedulerName",
    "imagePullSecrets",
    "serviceAccountName",
    "securityContext",
)
_FINDING = ("hostAliases", "dnsConfig", "dnsPolicy", "volumes")
_FINDING_IN_MAIN = ("image", "env", "envFrom", "volumeMounts")
_AMOUNTS = ("cpu", "memory", "ephemeral-storage")


def main_of(template: Json) -> Json:
    return next((each for each in maps_at(map_at(template, "spec"), "containers") if each.get("name") == MAIN), {})


def _given(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value not in (None, [], {})}


def amounts_of(container: Json) -> Json:
    """Returns its resources, less a GPU and the like."""
    parts = {part: map_at(container, "resources", part) for part in ("requests", "limits")}
    return _given({part: _given({name: each.get(name) for name in _AMOUNTS}) for part, each in parts.items()})


class Purpose:
    """Knows what matters to a pod that fetches code, or to one that installs packages."""

    def __init__(self, *, installs: bool) -> None:
        self._installs = installs
        self._names = (*_FOR_INSTALLING, *_OF_INSTALLERS) if installs else _FOR_FETCHING

    def _takes(self, name: str) -> bool:
        return name in self._names or (self._installs and name.startswith(("PIP_", "UV_")))

    def _takes_whole(self, prefix: str) -> bool:
        return self._installs and _INSTALLERS_PREFIX.fullmatch(prefix) is not None

    def _wanted(self, main: Json) -> list[str]:
        """Returns the usual names, those that the container has, and those that their values refer to."""
        wanted = dict.fromkeys(self._names)
        for each in reversed(maps_at(main, "env")):
            if self._takes(name := str(each.get("name"))) or name in wanted:
                wanted |= dict.fromkeys([name, *_REFERENCE.findall(str(each.get("value")).replace("$$", ""))])
        return list(wanted)

    def _mounts(self, main: Json, env: list[Json]) -> Iterator[Json]:
        named = [f"{word}/" for each in env for word in re.findall(r"/[^\s:]+", str(each.get("value")))]
        for mount in maps_at(main, "volumeMounts"):
            path = str(mount.get("mountPath")).rstrip("/")
            is_usual = _FETCHING_MOUNT.fullmatch(path) or (self._installs and _INSTALLING_MOUNT.fullmatch(path))
            if is_usual or any(re.sub(r"^/+", "/", each).startswith(f"{path}/") for each in named):
                yield mount

    def template(self, whole: Json, env: list[EnvVar] | None = None) -> Json:
        """Returns the part of a pod template that matters. `env` has more variables, which may name its mounts."""
        spec, main = map_at(whole, "spec"), main_of(whole)
        wanted = self._wanted(main)
        own = [each for each in maps_at(main, "env") if each.get("name") in wanted]
        mounts = list(self._mounts(main, [*own, *({"value": each.value} for each in env or ())]))
        sources = (
            each
            for each in maps_at(main, "envFrom")
            if self._takes_whole(prefix := str(each.get("prefix", ""))) or any(n.startswith(prefix) for n in wanted)
        )
        container = {key: main.get(key) for key in ("securityContext", *("image", "imagePullPolicy") * self._installs)}
        container |= {"env": own, "envFrom": [*sources], "volumeMounts": mounts}
        container |= {"resources": amounts_of(main)}
        kept = {key: spec.get(key) for key in (*_PLACING, *_FINDING)} | {
            "affinity": _given({"nodeAffinity": map_at(spec, "affinity", "nodeAffinity")}),
            "volumes": [v for v in maps_at(spec, "volumes") if any(v.get("name") == m.get("name") for m in mounts)],
            "containers": [{"name": MAIN} | _given(container)],
        }
        # Any other annotation could have a sidecar or a Secret injected.
        refusals = {k: v for k, v in map_at(whole, "metadata", "annotations").items() if v in ("false", "disabled")}
        metadata = _given({"labels": map_at(whole, "metadata", "labels"), "annotations": refusals})
        return _given({"metadata": metadata, "spec": _given(kept)})

    def settings(self, task: TaskSettings) -> Json:
        """Returns the values of the task's fields, by their names in the model."""
        wanted = self._wanted(main_of(task.pod_template))
        env = [each for each in task.env if self._takes(each.name) or each.name in wanted]
        amounts = amounts_of({"resources": task.resources.model_dump()})
        return {
            "image": task.image if self._installs else None,
            "env": env,
            "connections": [each for each in task.connections if self._takes_whole(_prefix(each))],
            "resources": type(task.resources).model_construct(**amounts),
            "pod_template": self.template(task.pod_template, env),
        }

    def with_single_keys(self, template: Json) -> Json:
        """Replaces each `envFrom` that may hold anything else by references to the keys that matter."""
        main, env, sources = main_of(template), [], []
        unset = [name for name in self._wanted(main) if all(each["name"] != name for each in maps_at(main, "env"))]
        for source in maps_at(main, "envFrom"):
            kind, prefix = "secret" if "secretRef" in source else "configMap", str(source.get("prefix", ""))
            if self._takes_whole(prefix):
                sources.append(source)
                continue
            for name in (name for name in unset if name.startswith(prefix) and name != prefix):
                key = {"name": map_at(source, f"{kind}Ref").get("name"), "key": name[len(prefix) :], "optional": True}
                env.append({"name": name, "valueFrom": {f"{kind}KeyRef": key}})
        main = _given(main | {"env": [*env, *maps_at(main, "env")], "envFrom": sources})
        return template | {"spec": template["spec"] | {"containers": [main]}}


FETCHING, INSTALLING = Purpose(installs=False), Purpose(installs=True)


def _prefix(connection: Connection) -> str:
    return connection.prefix or connection_prefix(connection.name)


def as_template(env: list[EnvVar]) -> Json:
    """Writes variables as a pod template, in which Kubernetes would expand `$(NAME)`."""
    written = [
        {"name": each.name}
        | ({"valueFrom": each.value_from} if each.value_from else {"value": (each.value or "").replace("$", "$$")})
        for each in env
    ]
    return {"spec": {"containers": [{"name": MAIN, "env": written}]}}


def influences(task: Json) -> list[object]:
    """Returns all in a preparation's task, as it is written, that can change what its pod makes."""
    spec, main = map_at(task, "podTemplate", "spec"), main_of(map_at(task, "podTemplate"))
    return [
        *(task.get(key) for key in ("image", "env", "connections")),
        *(spec.get(key) for key in _FINDING),
        *(main.get(key) for key in _FINDING_IN_MAIN),
        map_at(spec, "nodeSelector").get("kubernetes.io/arch"),
    ]
