"""Runs the work in a child process, and relays its log and the signals that are meant for it."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import sys
import time
from collections.abc import Callable
from typing import NoReturn

from dagwright.runner.masking import Mask
from dagwright.runner.meter import SAMPLE_SECONDS, Meter

_TAIL_BYTES = 2048
_PIPE_BYTES = 1 << 20
_SECONDS_PER_LINE = 30e-6
_LONGEST_LINGER = 1
_IDLE_SECONDS = 0.02
_GRACE_SECONDS = 30
# A kubelet may rotate a log of 10 MiB, in which each line has 40 bytes more, before anyone has heard that it has begun.
_FIRST_BYTES, _FIRST_SECONDS = 8 << 20, 3


class Log:
    """Writes the log, and lingers after a burst, as containerd can drop what it has not read when a container exits."""

    def __init__(self, *, is_in_pod: bool) -> None:
        self._read_by, self.lines, self._bytes = 0.0, 0, 0
        self._followed_at = time.monotonic() + _FIRST_SECONDS * is_in_pod

    def write(self, text: bytes) -> None:
        self._bytes += len(text)
        if self._bytes + 40 * self.lines > _FIRST_BYTES and (early := self._followed_at - time.monotonic()) > 0:
            time.sleep(early)
        sys.stdout.buffer.write(text)
        sys.stdout.buffer.flush()
        self.lines += (ended := text.count(b"\n"))
        now, lines = time.monotonic(), ended + len(text) // 200
        self._read_by = min(max(self._read_by, now) + lines * _SECONDS_PER_LINE, now + _LONGEST_LINGER)

    def linger(self) -> None:
        time.sleep(max(0, self._read_by - time.monotonic()))


class Child:
    def __init__(self, run: Callable[[], NoReturn], mask: Mask, out: Log, meter: Meter) -> None:
        self.interrupted = self.is_overdue = False
        self.tail = b""
        self._mask, self._out, self._meter = mask, out, meter
        self._log, self._log_input = os.pipe()
        # Until the handler is set, a SIGTERM would be lost: a container's first process ignores it by default.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        self._pid = os.fork()
        if self._pid == 0:
            os.setpgid(0, 0)
            os.dup2(self._log_input, 1)
            os.dup2(self._log_input, 2)
            # A second child would inherit what was set for the first.
            for number in (signal.SIGTERM, signal.SIGQUIT, signal.SIGCHLD, signal.SIGALRM):
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
            run()
        with contextlib.suppress(OSError):  # The child may have got there first.
            os.setpgid(self._pid, self._pid)
        signal.signal(signal.SIGTERM, self._on_sigterm)
        signal.signal(signal.SIGQUIT, lambda *_: self._signal(signal.SIGKILL))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._pid, number)

    def _on_sigterm(self, *_: object) -> None:
        self.interrupted = True
        self._signal(signal.SIGTERM)

    def stop_after(self, seconds: float) -> None:
        signal.signal(signal.SIGALRM, self._on_alarm)
        signal.setitimer(signal.ITIMER_REAL, seconds, _GRACE_SECONDS)

    def _on_alarm(self, *_: object) -> None:
        self._signal(signal.SIGKILL if self.is_overdue else signal.SIGTERM)
        self.is_overdue = True

    def _relay(self, chunk: bytes) -> None:
        text = self._mask.stream(chunk)
        self.tail = (self.tail + text)[-_TAIL_BYTES:]
        self._out.write(text)

    def _exit_code(self) -> int | None:
        # This also reaps orphans, which fall to a container's first process.
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == self._pid:
                code = os.waitstatus_to_exitcode(ended[1])
                return code if code >= 0 else 128 - code
        return None

    def wait(self, when_idle: Callable[[], None]) -> int:
        """Relays the log until the child exits, and returns its exit code.

        It does not wait for the log to end, as a background process may hold that open.
        """
        signalled, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        if (code := self._exit_code()) is None and not select.select([self._log, signalled], [], [], _IDLE_SECONDS)[0]:
            when_idle()
        while code is None:
            self._meter.sample_if_due()
            self._mask.keep_up()
            for ready in select.select([self._log, signalled], [], [], SAMPLE_SECONDS)[0]:
                chunk = os.read(ready, _PIPE_BYTES)
                if ready == self._log:
                    self._relay(chunk)
            code = self._exit_code()
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        self._signal(signal.SIGKILL)
        signal.set_wakeup_fd(-1)
        if select.select([self._log], [], [], 0)[0]:
            self._relay(os.read(self._log, _PIPE_BYTES))
        self._relay(b"")
        if self.tail and not self.tail.endswith(b"\n"):
            self._relay(b"\n")
        for each in (signalled, wakeup, self._log, self._log_input):
            os.close(each)
        return code
