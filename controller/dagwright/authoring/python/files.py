"""Works out the `files` of a Pipeline that is written in Python."""

from collections.abc import Mapping, Sequence
from typing import Any

from dagwright.api.fields import Json
from dagwright.authoring.project.layout import Layout
from dagwright.authoring.project.shipping import Shipment, code_files, folder_files
from dagwright.authoring.python.code import Code
from dagwright.runner.image import modules_of_our_image


def _may_name_an_image(body: Json, spec: Json) -> bool:
    return not {"image", "extends"}.isdisjoint({*body, *spec.get("defaults", ()), *spec})


def _is_in_our_image(body: Json, spec: Json) -> bool:
    return not (_may_name_an_image(body, spec) or "requirements" in body["python"])


def _module_of(body: Json) -> str:
    return str(body["python"]["callable"].partition(":")[0])


def given_files(given: Any, layout: Layout) -> Shipment:
    """Returns what `files=` gives. Raises CannotShip."""
    return Shipment(dict(given)) if isinstance(given, Mapping) else folder_files(layout.file.parent / given, layout)


def files_for(
    spec: Json, given: Any, code: Code, with_functions: Sequence[Json], with_modules: Sequence[Json]
) -> Shipment:
    """Returns what `files=` gives and what the bodies of `python` tasks need, and gives those their `path`.

    Raises CannotShip.
    """
    layout = code.layout
    own = given_files(given, layout)
    # A module that is named as text is the project's only if neither `files=` nor an image can have it.
    in_files = {str(name).partition("/")[0].removesuffix(".py") for name in own.files}
    with_modules = [
        body
        for body in with_modules
        if not (_may_name_an_image(body, spec) or "path" in body["python"] or "{{" in _module_of(body))
        and _module_of(body).partition(".")[0] not in in_files
    ]
    gathered = code.gathered(frozenset(map(_module_of, with_modules)), with_the_file=bool(with_functions))
    bodies = [*with_functions, *with_modules]
    needed = code_files(gathered, layout, own.files, has_images=not all(_is_in_our_image(b, spec) for b in bodies))
    for body in bodies if gathered.files and gathered.path else ():
        body["python"]["path"] = gathered.path
    if any(_is_in_our_image(body, spec) for body in with_functions) and (libraries := gathered.libraries()):
        needed.warnings += (
            f"every task imports {name} with the file, and Dagwright's image lacks it; "
            "import it inside the functions that need it, or give each task an image or requirements"
            for name in sorted(libraries - modules_of_our_image())
        )
    return Shipment(dict(sorted((own.files | needed.files).items())), own.warnings + needed.warnings)
