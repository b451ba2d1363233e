"""Ids for records: unique across processes, and ordered by time, which keeps the ledger's index compact."""

import itertools
import os
import time

_serial = itertools.count()
_process = ""


def _choose_process_name() -> None:
    global _process
    _process = os.urandom(5).hex()


def new_id() -> str:
    return f"{time.time_ns() // 1000:x}-{_process}-{next(_serial):x}"


_choose_process_name()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_choose_process_name)
