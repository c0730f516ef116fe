"""The TOML files that people write. Each feature owns one table of `config.toml`."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from mcp_server.base import limited_files
from mcp_server.base.errors import MoorageError

S = TypeVar("S", bound=BaseModel)

TABLES = (
    "activities",
    "agents",
    "checkpoints",
    "devloop",
    "environments",
    "knowledge",
    "land",
    "notify",
    "planning",
    "providers",
    "routing",
    "runners",
)


class Settings(BaseModel):
    """The base of a table's model. A misspelt key is an error, not a silent default."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class General(Settings):
    """The keys outside any table."""

    share_within_project: bool | Literal["read"] = False
    fall_back_to_primary: bool = True
    """Without it, a session whose worktree has been deleted is paused until it switches by itself."""


def read_toml(path: Path) -> dict[str, Any]:
    """The file's contents; nothing if it is absent."""
    return parse_toml(read_text(path) or "", path)


def read_text(path: Path) -> str | None:
    """The text of a TOML file; None if it is absent."""
    try:
        return limited_files.read_text(path)
    except FileNotFoundError:
        return None
    except UnicodeDecodeError as problem:
        raise _not_toml(path, problem) from None


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise MoorageError("LIMIT_EXCEEDED", f"{path} is nested too deeply.", "Correct that file.") from None
    except tomllib.TOMLDecodeError as problem:
        raise _not_toml(path, problem) from None


def _not_toml(path: Path, problem: ValueError) -> MoorageError:
    return MoorageError(
        "INVALID_ARGUMENT", f"{path} is not valid UTF-8 TOML: {problem}.", "Correct that file."
    )


def parse(model: type[S], data: Any, path: Path, table: str = "") -> S:
    try:
        return model.model_validate(data)
    except ValidationError as invalid:
        raise MoorageError(
            "INVALID_ARGUMENT", f"{path}: {describe(invalid, table)}.", "Correct that file."
        ) from None


def describe(invalid: ValidationError, prefix: str = "") -> str:
    """What is wrong and where, without echoing the values."""
    descriptions = []
    for problem in invalid.errors(include_input=False, include_url=False)[:10]:
        place = ".".join(str(part)[:80] for part in (prefix, *problem["loc"]) if part != "")
        complaint = problem["msg"]
        if problem["type"] == "extra_forbidden":
            complaint = "unknown name"
        description = f"{place}: {complaint}".removeprefix(": ")  # A problem of the whole has no place.
        descriptions.append(description.replace("Value error, ", ""))
    return "; ".join(descriptions)


class Config:
    """`config.toml` in the state directory. It is read on use, so an edit needs no restart."""

    def __init__(self, home: Path, environment: Mapping[str, str] = {}) -> None:
        self.path = home / "config.toml"
        self.environment = environment
        """The variables that hold the providers' keys."""

    def general(self) -> General:
        keys = {key: value for key, value in read_toml(self.path).items() if key not in TABLES}
        return parse(General, keys, self.path)

    def table(self, name: str, model: type[S]) -> S:
        return parse(model, read_toml(self.path).get(name, {}), self.path, name)

    def key_variables(self) -> set[str]:
        """The variables that providers take their keys from. A faulty file is for its readers to report."""
        try:
            providers = read_toml(self.path).get("providers", {})
        except MoorageError:
            text = limited_files.read_bytes(self.path).decode(errors="replace")
            return set(re.findall(r"""api_key_env\s*=\s*["'](\w+)""", text))
        if not isinstance(providers, dict):
            return set()
        variables = set()
        for provider in providers.values():
            if isinstance(provider, dict) and "api_key_env" in provider:
                variables.add(str(provider["api_key_env"]))
        return variables
