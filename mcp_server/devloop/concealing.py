"""Reports bypass the keeper, so the values that it hides in logs are hidden here."""

import os
from collections.abc import Callable
from functools import reduce

from mcp_server.base.masking import MASK, SHORTEST_SECRET, secrets_in, secrets_written_in
from mcp_server.devloop.state import Commands


def written_in(commands: Commands) -> list[str]:
    found = secrets_written_in("\n".join(command for _, command in commands if command))
    return [secret for secret in found if len(secret) >= SHORTEST_SECRET]


def concealer(commands: Commands) -> Callable[[str], str]:
    secrets = sorted({*secrets_in(os.environ), *written_in(commands)}, key=len, reverse=True)
    return lambda text: reduce(lambda rest, secret: rest.replace(secret, MASK), secrets, text)
