"""The work of `why` and `logs`."""

import click
from rich.text import Text

from dagwright.cli.display import console, verdict
from dagwright.kube.client import RUNS
from dagwright.remote.logs import Wanted, open_log, wait_for_start
from dagwright.remote.place import Place
from dagwright.remote.why import Culprit, Fix, Inquiry, Tail, Verdict


async def why(place: Place, name: str) -> None:
    screen, fixes = console(), []
    if not await place.client.get(RUNS, place.namespace, name) and (runs := await place.runs_of(name)):
        name = next((run for run in runs if "finishedAt" not in run["status"]), runs[-1])["metadata"]["name"]
    async for finding in Inquiry(place).of_run(await place.existing(RUNS, name)):
        if isinstance(finding, Fix):
            fixes.append(finding)
        elif isinstance(finding, Verdict):
            screen.print(verdict(*finding))
        elif isinstance(finding, Culprit):
            screen.print(Text(f"  {finding.title} is {finding.state}"))
        elif isinstance(finding, Tail):
            screen.print(Text("\n".join(f"  │ {line}" for line in finding.lines), "dim"))
        else:
            screen.print(Text(f"  {finding}"))
    if fixes:
        screen.print("\nTo put it right:", style="bold")
    for fix in dict.fromkeys(fixes):
        screen.print(Text.assemble(f"  {fix.command}", (f"  # {fix.note}" if fix.note else "", "dim")))


async def logs(place: Place, wanted: Wanted, follow: bool) -> None:
    run = await place.client.get(RUNS, place.namespace, wanted.run)
    if run and follow:
        run = await wait_for_start(place, run, wanted)
    log = await open_log(place, run, wanted, follow=follow)
    if log.source != "pod":
        click.echo(f"(the pod is gone; this is from the {log.source})", err=True)
    async for text in log.text:
        click.echo(text, nl=False)
