"""The commands, on small and large inputs, beside an interpreter that does nothing."""

import tempfile
from pathlib import Path

from dagwright.api import limits
from dagwright.api.fields import Json
from dagwright.authoring.writing import to_yaml
from dagwright.kube.client import PIPELINES, RUNS, Client
from hack.bench import building
from hack.bench.support import manifest, namespace, timed


def chain(count: int, body: Json) -> str:
    tasks = [{"name": f"t{n}", "dependsOn": [f"t{n - 1}"] if n else [], **body} for n in range(count)]
    return to_yaml(manifest("Pipeline", "chain", tasks=tasks))


def time_commands(folder: Path) -> None:
    example, cli = Path("dags/update-ratings-movies.yaml"), ("-m", "dagwright")
    (folder / "many").mkdir()
    for number in range(1000):
        (folder / f"many/{number}.yaml").write_text(example.read_text().replace("update-ratings", f"p{number}"))
    (folder / "largest.yaml").write_text(chain(limits.TASKS, {"bash": {"script": "echo {{ ds }}"}}))
    (folder / "chain.yaml").write_text(chain(100, {"bash": {"script": "true"}}))
    timed("python -c pass", "-c", "pass")
    timed("--help", *cli, "--help")
    timed("lint, one pipeline", *cli, "lint", example)
    timed("lint, 1,000 pipelines", *cli, "lint", folder / "many")
    timed(f"lint, one pipeline of {limits.TASKS:,} tasks", *cli, "lint", folder / "largest.yaml")
    timed("render", *cli, "render", example, "no_ratings")
    timed("run dags/hello.yaml", *cli, "run", "dags/hello.yaml")
    timed("run, a chain of 100 bash tasks", *cli, "run", folder / "chain.yaml")


async def time_cluster_commands(client: Client) -> None:
    async with namespace(client) as space:
        for name, count in (("small", 3), ("large", limits.TASKS)):
            tasks = [{"name": f"t{n}", "dependsOn": [f"t{n // 2}"] if n else [], "empty": {}} for n in range(count)]
            await client.create(PIPELINES, space, manifest("Pipeline", name, tasks=tasks))
            run = await client.create(RUNS, space, manifest("PipelineRun", name, pipeline=name))
            async for seen in client.follow(RUNS, run):
                if "finishedAt" in seen["status"]:
                    break
            for command in ("get", "why"):
                timed(f"{command}, a run of {count:,} tasks", "-m", "dagwright", command, name, "-n", space)
        timed("get, 2 pipelines", "-m", "dagwright", "get", "-n", space)
        timed("trigger --wait, 3 empty tasks", "-m", "dagwright", "trigger", "small", "--wait", "-n", space)
        timed("clear --all --wait, the same", "-m", "dagwright", "clear", "small", "--all", "--wait", "-n", space)
        for number in range(998):
            await client.create(PIPELINES, space, manifest("Pipeline", f"p{number}", extends="small"))
        timed("get, 1,000 pipelines", "-m", "dagwright", "get", "-n", space)


async def measure(client: Client) -> None:
    with tempfile.TemporaryDirectory() as folder:
        time_commands(Path(folder))
    await building.measure(client)
    await time_cluster_commands(client)
