"""Threads for work that may hang for ever, such as a look at a dead mount.

Python's exit waits for the threads of a `ThreadPoolExecutor`, and not for these. A thread is used again once its work
has returned, since starting one takes longer than most of that work.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
_Inbox = SimpleQueue[tuple[Callable[[], Any], Future[Any]]]
"""Where one thread waits for its next work."""

_idle: list[_Inbox] = []
os.register_at_fork(after_in_child=_idle.clear)  # A child has none of its parent's threads.


def submit(work: Callable[[], T]) -> Future[T]:
    """Start `work` at once. It never waits behind other work."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), daemon=True).start()
    outcome: Future[T] = Future()
    inbox.put((work, outcome))
    return outcome


def _serve(inbox: _Inbox) -> None:
    while True:
        work, outcome = inbox.get()
        try:
            result = work()
        except Exception as failure:
            outcome.set_exception(failure)
            return
        _idle.append(inbox)  # First, so that the caller's next work finds this thread.
        outcome.set_result(result)
