"""Triggers of the kinds that people write. Each notes what it does in the file `notes`."""

import asyncio
import os
from asyncio import sleep

from airflow.triggers.base import BaseTrigger, TaskFailedEvent, TaskSkippedEvent, TaskSuccessEvent, TriggerEvent


def note(word):
    with open("notes", "a") as file:
        print(word, file=file)


def noted(word):
    if not os.path.exists("notes"):
        return 0
    with open("notes") as file:
        return file.read().split().count(word)


class Watcher(BaseTrigger):
    def __init__(self, **given):
        super().__init__()
        self.given = given

    def serialize(self):
        return f"watchers.{type(self).__name__}", self.given

    async def cleanup(self):
        note("cleanup")


class Polls(Watcher):
    async def run(self):
        try:
            while True:
                note("look")
                if noted("look") >= self.given["looks"]:
                    break
                await sleep(self.given.get("every", 5))
        except BaseException:
            note("cancel")
            raise
        yield TriggerEvent("found")


class SleepsFirst(Watcher):
    async def run(self):
        self.log.info("sleeping")
        await asyncio.sleep(self.given.get("seconds", 7))
        yield TriggerEvent("awake")


class Compares(Watcher):
    async def run(self):
        before = asyncio.get_running_loop().time()
        await asyncio.sleep(5)
        yield TriggerEvent(int(asyncio.get_running_loop().time() - before) >= 5)


class Counts(Watcher):
    async def run(self):
        for _ in range(3):
            note("look")
            await asyncio.sleep(2.6)
        yield TriggerEvent("counted")


class Remembers(Watcher):
    async def run(self):
        seen = self.given["seen"].copy()
        while len(seen) < 2:
            seen.append(note("look"))
            await asyncio.sleep(5)
        yield TriggerEvent("twice")


class Breaks(Watcher):
    async def run(self):
        raise ValueError("no such job")
        yield


class Ends(Watcher):
    async def run(self):
        kinds = {"success": TaskSuccessEvent, "skipped": TaskSkippedEvent, "failed": TaskFailedEvent}
        yield kinds[self.given["how"]](xcoms={"left": 1})
