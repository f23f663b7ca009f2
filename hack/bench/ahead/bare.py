"""A bare client that starts a chain's pods ahead. Each waits on the server until the one before it has ended."""

import asyncio
import time
import uuid

from dagwright.kube.client import PODS
from hack.bench.ahead.server import PORT, Server, python_pod

_SCRIPT = f"""
import socket, sys, time
address, before, own, seconds = sys.argv[1:]

def get(path):
    with socket.create_connection((address.encode(), {PORT})) as link:
        link.sendall(f"GET /{{path}} HTTP/1.0\\r\\n\\r\\n".encode())
        while link.recv(4096):
            pass

if before:
    get(f"ended/{{before}}")
first = time.time()
time.sleep(float(seconds))
get(f"end/{{own}}/{{first}}/{{time.time()}}")
"""


async def bare_chain(server: Server, space: str, count: int, work: int, ahead: int) -> tuple[float, list[list[float]]]:
    """Returns the seconds until the last pod's last line, and the times of each pod's first and last line."""
    chain = uuid.uuid4().hex[:8]
    pods, clocks = [f"bare-{chain}-{number}" for number in range(count)], list[list[float]]()

    async def create(number: int) -> None:
        arguments = server.address, pods[number - 1] if number else "", pods[number], str(work)
        await server.client.create(PODS, space, python_pod(pods[number], _SCRIPT, *arguments))

    async with asyncio.TaskGroup() as group:
        start = time.monotonic()
        for number in range(-ahead, count):
            if number + ahead < count:
                group.create_task(create(number + ahead))
            if number >= 0:
                clocks.append(await server.get(f"ended/{pods[number]}"))
        return time.monotonic() - start, clocks
