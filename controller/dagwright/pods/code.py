"""Shapes the pods that fetch code and build environments, and gets the code to a task that has no Python runner."""

from dagwright.api import names
from dagwright.api.code import PinnedCode
from dagwright.api.fields import Json, maps_at
from dagwright.api.task import Task
from dagwright.engine.code.pod_parts import FETCHING, INSTALLING, amounts_of, as_template, main_of
from dagwright.engine.definition.merge import POD, POD_SPEC, merge, without_unset
from dagwright.pods.delivery import FILES_FOLDER, FILES_VOLUME, mounted, with_main
from dagwright.runner.code import BUILD, TOOLS_FOLDER
from dagwright.runner.protocol import FILES_VARIABLE

_GIVEN_FOLDER = "/dagwright/given"
_TOOLS = {"name": "dagwright-tools", "mountPath": TOOLS_FOLDER}


def with_cluster_template(preparation: Task, template: Json) -> Task:
    """Returns a preparation whose own template has all that it needs of the cluster's, and no more."""
    assert preparation.python
    purpose = INSTALLING if preparation.python.callable == BUILD else FETCHING
    fields = with_main(resources=preparation.resources.model_dump(exclude_defaults=True), image=preparation.image)
    for layer in (as_template(preparation.env), {"spec": fields}, preparation.pod_template):
        template = merge(template, layer, POD)
    template = purpose.with_single_keys(purpose.template(without_unset(template)))
    # The service account is there for the image's pull Secrets.
    template["spec"]["automountServiceAccountToken"] = False
    return preparation.model_copy(update={"pod_template": template, "env": []})


def _with_init_container(spec: Json, container: Json) -> Json:
    """Puts it first. A quota can insist that it asks for resources, and as much as the task has costs nothing more."""
    main = main_of({"spec": spec})
    own = {"resources": amounts_of(main), "securityContext": main.get("securityContext", {})}
    return spec | {"initContainers": [container | own, *maps_at(spec, "initContainers")]}


def with_uv(spec: Json, image: str) -> Json:
    """Brings uv from Dagwright's image into a build that runs in another."""
    volume = with_main(volumeMounts=[_TOOLS]) | {"volumes": [{"name": _TOOLS["name"], "emptyDir": {}}]}
    copy = {"name": "dagwright-tools", "image": image, "command": ["cp", "/usr/local/bin/uv", TOOLS_FOLDER]}
    return _with_init_container(merge(spec, volume, POD_SPEC), copy | {"volumeMounts": [_TOOLS]})


def with_unpacker(spec: Json, code: PinnedCode, image: str, way_to_store: Json) -> Json:
    """Has an init container put the code, and the Pipeline's files over it, where the task finds its files."""
    has_files = any(each["name"] == FILES_VOLUME for each in maps_at(spec, "volumes"))
    for part in (
        *mounted(names.UNPACKER, FILES_FOLDER, {"emptyDir": {}}, FILES_VARIABLE),
        {"volumes": way_to_store["volumes"]},
    ):
        spec = merge(spec, part, POD_SPEC)
    [access] = way_to_store["containers"]
    mounts = [{"name": names.UNPACKER, "mountPath": FILES_FOLDER}]
    mounts += [{"name": FILES_VOLUME, "mountPath": _GIVEN_FOLDER}] * has_files
    command = ["python3", "-P", "-m", "dagwright.runner.code", code.key, FILES_FOLDER, _GIVEN_FOLDER]
    own = {"name": names.UNPACKER, "image": image, "command": command, "volumeMounts": mounts + access["volumeMounts"]}
    return _with_init_container(spec, access | own)
