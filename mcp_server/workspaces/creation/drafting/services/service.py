"""One drafted service."""

import re
import shlex
from dataclasses import dataclass, field
from typing import Any

from mcp_server.workspaces.creation.drafting.ecosystems import Part

NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,49}")


@dataclass
class Service:
    name: str
    command: str
    source: str
    """The file that it came from."""
    cwd: str = ""
    needs: list[str] = field(default_factory=list)
    more_keys: dict[str, Any] = field(default_factory=dict)
    usual_port: int | None = None
    """Where the project expects it on this machine, without Moorage."""
    is_store: bool = False

    @property
    def listens(self) -> bool:
        return self.more_keys.get("port", True) and not self.more_keys.get("once")

    @property
    def table(self) -> dict[str, Any]:
        keys = {"command": self.command, "cwd": self.cwd, "needs": self.needs}
        return {key: value for key, value in keys.items() if value} | self.more_keys


def name_from(text: str) -> str:
    """The nearest name that a service may have."""
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", text).strip("-_")[:40]
    return name if NAME.fullmatch(name) else f"app-{name}".rstrip("-")


def among_its_packages(part: Part, command: str) -> str:
    """The command, as it runs with the part's installed packages."""
    prefix = part.recipe.run_prefix
    is_one_program = not re.search(r"[;&|]|^\w+=|^exec ", command)
    if is_one_program or prefix.endswith("&& ") or not prefix:
        return prefix + command
    return f"{prefix}sh -c {shlex.quote(command)}"
