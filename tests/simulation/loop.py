"""An event loop whose clock jumps to the next timer, so that an hour takes a millisecond."""

import asyncio


class VirtualLoop(asyncio.BaseEventLoop):
    def __init__(self):
        super().__init__()
        self._now, self._turns, self._selector = 0.0, 0, self

    def time(self):
        return self._now

    def select(self, timeout):
        assert timeout is not None, "everything waits, and no timer is set"
        self._now, self._turns = self._now + timeout, 0 if timeout else self._turns + 1
        assert self._turns < 100_000, "something spins, and time stands still"
        return []

    def run_in_executor(self, executor, function, *args):
        async def inline():
            return function(*args)

        return self.create_task(inline())

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass
