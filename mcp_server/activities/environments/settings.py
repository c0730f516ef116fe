"""The `[environments.NAME]` tables of config.toml, and choosing the environment for a command."""

import hashlib
import os
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from mcp_server.base.config import Config, Settings, parse, read_toml
from mcp_server.base.errors import MoorageError
from mcp_server.host.host import Host
from mcp_server.host.records import workspaces

LOCAL = "local"


def _in_lower_case(value: object) -> object:
    if isinstance(value, str):
        return value.strip().lower()
    return value


_ANY_CASE = BeforeValidator(_in_lower_case)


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
        for path in self.mandatory_for:
            if not os.path.isabs(os.path.expanduser(path)):
                raise ValueError(f"mandatory_for: {path} is not an absolute path")
        return self

    @property
    def is_remote(self) -> bool:
        """Whether its commands run on another machine, which does not share the worktree."""
        return self.engine == "kubernetes"

    @property
    def program(self) -> str:
        return "kubectl" if self.engine == "kubernetes" else self.engine


def label_of(home: Path) -> str:
    """It marks the containers and Jobs of one state directory."""
    return hashlib.sha256(os.fsencode(home)).hexdigest()[:12]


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
        for path in environment.mandatory_for:
            if Path(path).expanduser().resolve() == workspaces.primary(host.db, project_id).root:
                return name
    return None


def choose(host: Host, project_id: str, asked: str | None) -> str | None:
    """The environment's name, or None for this machine."""
    if asked and asked != LOCAL:
        _require_declared(host, asked)
    required = mandatory(host, project_id)
    if required and asked and asked != required:
        raise MoorageError(
            "PERMISSION_DENIED",
            f"A person has made the environment {required} mandatory for this project.",
            "Leave `environment` out.",
        )
    if required:
        return required
    if not asked or asked == LOCAL:
        return None
    return asked


def _require_declared(host: Host, name: str) -> None:
    environments = declared(host.config)
    if name not in environments:
        raise MoorageError(
            "NOT_FOUND",
            f"There is no environment {name[:80]!r}. There are: {', '.join([LOCAL, *environments])}.",
            f"A person declares one in {host.config.path}.",
        )


def keeps_no_files(host: Host, name: str | None) -> bool:
    """Whether each command there starts from a snapshot, so that a set-up is of use only within the same command."""
    if not name:
        return False
    environment = declared(host.config).get(name)
    return environment is not None and environment.is_remote
