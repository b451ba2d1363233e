"""Every way out of a process that leaves time to save records."""

import atexit
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import NoReturn


class ExitHooks:
    """Calls `save` at a normal exit, at `os._exit` and on a SIGTERM that would have killed the process."""

    def __init__(self, save: Callable[[], None]) -> None:
        self._save = save
        self._installed = False

    def install(self) -> None:
        if not self._installed:
            self._installed = True
            atexit.register(self._save)
            # Forked workers (multiprocessing, Celery, RQ, socketserver) end this way, which skips atexit.
            self._exit, os._exit = os._exit, self._save_and_exit
        if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            with suppress(ValueError):  # Only the main thread may set a handler.
                signal.signal(signal.SIGTERM, self._save_and_die)

    def _save_and_exit(self, status: int) -> NoReturn:
        try:
            self._save()
        finally:
            self._exit(status)

    def _save_and_die(self, number: int, _frame: FrameType | None) -> None:
        """It stands for the default action, also when a later handler chains to it."""
        try:
            self._save()
        finally:
            handler = signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
            # Still here: a container's first process ignores a signal that has no handler.
            signal.signal(number, handler)
