import subprocess
import sys
import threading

import pytest

from mcp_server.base import daemon_threads


def test_a_thread_is_used_again():
    first = daemon_threads.submit(threading.current_thread).result(60)
    assert daemon_threads.submit(threading.current_thread).result(60) is first


def test_work_does_not_wait_behind_work_that_hangs():
    released = threading.Event()
    hanging = daemon_threads.submit(released.wait)
    try:
        assert daemon_threads.submit(lambda: "done").result(60) == "done"
    finally:
        released.set()
        hanging.result(60)


def test_a_failure_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        daemon_threads.submit(lambda: 1 / 0).result(60)


def printed_by(program):
    imports = "import os, threading; from mcp_server.base.daemon_threads import submit\n"
    return subprocess.check_output([sys.executable, "-c", imports + program], text=True, timeout=60)


def test_a_process_exits_while_work_hangs():
    assert printed_by("submit(threading.Event().wait); print('left')") == "left\n"


def test_a_forked_child_gets_a_thread_of_its_own():
    program = "submit(int).result()\nif os.fork() == 0: print(submit(int).result(30))\nelse: os.wait()"
    assert printed_by(program) == "0\n"
