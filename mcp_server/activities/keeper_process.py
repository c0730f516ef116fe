"""Running a keeper's process, and handing it its spec."""

import marshal
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from mcp_server.activities import keeper
from mcp_server.base.errors import MoorageError, changed_under_us
from mcp_server.base.secrets import Secrets

_FOR_THE_INTERPRETER = ("LC_", "LANG", "LD_", "DYLD_")
"""How the variables of the locale and of the dynamic loader begin. A keeper's own process gets no others."""


@contextmanager
def starting(folder: str, spec: dict[str, Any], environment: Mapping[str, str]) -> Iterator[None]:
    """The keeper's interpreter starts up during the block, and is given its command when the block ends."""
    try:
        starter = subprocess.Popen(
            keeper.command_line(sys.executable, "keeper.main", folder),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[spec["lock"], spec["control"], *spec["foreground"]],
            start_new_session=True,
            cwd="/",
            env={name: value for name, value in environment.items() if name.startswith(_FOR_THE_INTERPRETER)},
        )
    except FileNotFoundError:
        raise changed_under_us(f"{sys.executable} is gone") from None
    with starter:
        with suppress(MoorageError):  # Nothing that only observes may keep a command from running.
            yield
        starter.communicate(marshal.dumps(spec))
    if starter.returncode > 0:
        raise changed_under_us(f"a keeper could not be started from {keeper.ROOT}")


def spellings(secrets: Secrets) -> list[bytes]:
    """A terminal turns the line ends in a secret into CRLF."""
    spelled = set()
    for value in secrets.values:
        spelled.add(os.fsencode(value))
        spelled.add(os.fsencode(value.replace("\n", "\r\n")))
    return list(spelled)


def driver_spec(folder: str, variables: Mapping[str, str]) -> dict[str, Any]:
    """The part of a keeper's spec that makes it keep a driver."""
    return {
        "argv": keeper.command_line(sys.executable, "environments.driver", folder, "moorage-driver"),
        "env": dict(variables),
        "cwd": "/",
        "is_driver": True,
        "is_worker": False,
        "own_tree": False,  # Podman's own helpers must not count as its tree.
    }
