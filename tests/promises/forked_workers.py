"""Spares each landing's worker the import of Moorage, which costs more than the landing does.

A server imports Moorage once, and runs the real `moorage worker` in a fork of itself. In the worker's place its
keeper runs a small client, which hands over its arguments, environment and output, and exits as the fork does.
Keepers, the queue, git and the check are the real ones. The fork is outside its keeper's tree, so a stop or a kill
would not reach it: nothing here stops a landing.
"""

import gc
import marshal
import os
import signal
import socket
import subprocess
import sys
import traceback
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from pydantic import BaseModel

from mcp_server.activities import workers
from mcp_server.catalog import toolsets
from mcp_server.cli import main as command

_CLIENT = """
import _socket, marshal, posix, sys
server = _socket.socket(_socket.AF_UNIX)
server.connect(sys.argv[1])
request = marshal.dumps((sys.argv[2:], posix.environ, posix.getcwd()))
output = (1).to_bytes(4, sys.byteorder)
server.sendmsg([request], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, output)])
server.shutdown(_socket.SHUT_WR)
posix._exit((server.recv(1) or [1])[0])
"""


@contextmanager
def forked_workers():
    start_activity = workers.start_activity

    def start_client(call, launch):
        arguments = launch.argv[launch.argv.index("worker") + 1 :]
        argv = (sys.executable, "-I", "-S", "-c", _CLIENT, address, *arguments)
        return start_activity(call, replace(launch, argv=argv))

    # A socket's path must be short.
    with TemporaryDirectory(dir="/tmp") as folder, socket.socket(socket.AF_UNIX) as listener:
        address = f"{folder}/socket"
        listener.bind(address)
        listener.listen()
        program = [sys.executable, "-m", __name__, str(listener.fileno())]
        server = subprocess.Popen(program, cwd=Path(__file__).parents[2], pass_fds=[listener.fileno()])
        try:
            with patch.object(workers, "start_activity", start_client):
                yield
        finally:
            server.kill()
            server.wait()


def _load_what_a_worker_needs():
    for name in ("mcp_server.catalog.opening", "mcp_server.base.globs", command.WORKERS["landing"]):
        import_module(name)
    toolsets.tools(["workspace", "activity"])
    _build_subclasses(BaseModel)
    gc.freeze()


def _build_subclasses(model):
    """Moorage builds each model's validator at its first use, which every fork would repeat."""
    for subclass in model.__subclasses__():
        subclass.model_rebuild(raise_errors=False)
        _build_subclasses(subclass)


def _serve(listener):
    _load_what_a_worker_needs()
    signal.signal(signal.SIGCHLD, _reap)
    while True:
        connection, _ = listener.accept()
        if os.fork() == 0:
            listener.close()
            _work_for(connection)
        connection.close()


def _reap(*_):
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _work_for(connection):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    code = 1
    try:
        start, (output,), _, _ = socket.recv_fds(connection, 4096, 1)
        arguments, environment, folder = marshal.loads(start + connection.makefile("rb").read())
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        os.environb.clear()
        os.environb.update(environment)
        os.chdir(folder)
        code = command.work(arguments)
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        connection.send(bytes([code]))
        os._exit(0)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
