"""The `[environments.NAME]` tables of config.toml, and choosing the environment for a command."""

import os
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from mcp_server.base.config import Config, Settings, parse, read_toml
from mcp_server.base.errors import MoorageError
from mcp_server.host.host import Host
from mcp_server.host.records import workspaces

LOCAL = "local"
_ANY_CASE = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


class Environment(Settings):
    engine: Annotated[Literal["docker", "podman", "kubernetes"], _ANY_CASE]
    image: str = Field(pattern=r"^\w\S*$")
    cpus: float | None = Field(default=None, gt=0)
    memory: Annotated[str | None, _ANY_CASE] = Field(default=None, pattern=r"^\d+[kmg]$")
    network: bool = True
    context: str | None = None
    namespace: str | None = None
    pass_env: tuple[str, ...] = ()
    """The only variables of this machine that go in."""
    start_seconds: float = Field(default=300, gt=0)
    mandatory_for: tuple[str, ...] = ()
    """The primary checkouts of the projects whose commands may run nowhere else."""

    @model_validator(mode="after")
    def _fits_its_engine(self) -> Self:
        if self.engine == "kubernetes" and not self.network:
            raise ValueError("network = false is for containers; on a cluster, use a NetworkPolicy")
        if (self.namespace and self.engine != "kubernetes") or (self.context and self.engine == "podman"):
            raise ValueError(f"{self.engine} has no such context or namespace")
        if relative := [path for path in self.mandatory_for if not os.path.isabs(os.path.expanduser(path))]:
            raise ValueError(f"mandatory_for: {relative[0]} is not an absolute path")
        return self


def declared(config: Config) -> dict[str, Environment]:
    tables = read_toml(config.path).get("environments", {})
    if not isinstance(tables, dict) or LOCAL in tables:
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"{config.path}: each environment needs a table of its own, not named {LOCAL}.",
            "Use a heading such as [environments.box].",
        )
    return {
        name: parse(Environment, table, config.path, f"environments.{name}") for name, table in tables.items()
    }


def mandatory(host: Host, project_id: str) -> str | None:
    for name, environment in declared(host.config).items():
        if any(
            Path(path).expanduser().resolve() == workspaces.primary(host.db, project_id).root
            for path in environment.mandatory_for
        ):
            return name
    return None


def choose(host: Host, project_id: str, asked: str | None) -> str | None:
    """The environment's name, or None for this machine."""
    if asked and asked != LOCAL and asked not in (known := declared(host.config)):
        raise MoorageError(
            "NOT_FOUND",
            f"There is no environment {asked[:80]!r}. There are: {', '.join([LOCAL, *known])}.",
            f"A person declares one in {host.config.path}.",
        )
    required = mandatory(host, project_id)
    if required and asked and asked != required:
        raise MoorageError(
            "PERMISSION_DENIED",
            f"A person has made the environment {required} mandatory for this project.",
            "Leave `environment` out.",
        )
    return required or (None if asked == LOCAL else asked or None)


def keeps_no_files(host: Host, name: str | None) -> bool:
    """Whether each command there starts from a snapshot, so that a set-up is of use only within the same command."""
    return bool(name and name in (known := declared(host.config)) and known[name].engine == "kubernetes")
