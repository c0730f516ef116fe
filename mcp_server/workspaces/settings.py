"""A repository's `.moorage.toml`, and a person's trust in it."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, Field

from mcp_server.base import config, limited_files
from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import NOT_BLANK, at_most
from mcp_server.workspaces import store

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

FILE = ".moorage.toml"

UNTRUSTED = (
    f"The commands and cache names in {FILE} were not used, since no person has trusted them "
    "as they now read. The user can review them with `moorage init`."
)


def _plain(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character")
    return text.replace("\r\n", "\n").strip()


Text = Annotated[str, at_most(65_536), AfterValidator(_plain)]


def patterns(lines: list[str]) -> "GitIgnoreSpec":
    """Raises ValueError for a line that is no gitignore pattern."""
    from mcp_server.base import globs

    return globs.compiled(lines)


def literal(path: str) -> str:
    """The gitignore pattern for exactly this path."""
    return "/" + re.sub(r"([\\*?\[])", r"\\\1", path)


def _valid_patterns(lines: list[str]) -> list[str]:
    patterns(lines)
    return lines


Patterns = Annotated[list[Text], Field(max_length=1000), AfterValidator(_valid_patterns)]


class Service(config.Settings):
    command: Annotated[Text, NOT_BLANK]
    needs: list[str] = Field(default_factory=list)
    env: dict[str, Text] = Field(default_factory=dict)
    cwd: Text = ""
    port: bool = True
    once: bool | None = None
    """True for a job: what needs it starts when it has exited 0."""
    ready_url: Text = ""
    ready_pattern: Text = ""
    ready_command: Text = ""
    stop_command: Text = ""
    data: list[Text] = Field(default_factory=list)
    """Folders and files that no checkpoint holds, relative to `cwd`."""
    environment: Text = ""


class Land(config.Settings):
    auto: bool = False
    strategy: Literal["rebase", "squash", "merge"] = "rebase"
    services: list[str] = Field(default_factory=list)
    environment: Text = ""
    timeout_seconds: int = Field(default=3600, gt=0, le=7 * 86_400)
    """For the set-up and for the check, each."""
    setup_when: Patterns = Field(default_factory=list)
    """With these, a candidate's set-up is skipped unless a file that matches differs from the last candidate's."""


class RepositorySettings(config.Settings):
    worktree_directory: Text = ""
    copy_files: Patterns = Field(default_factory=list, alias="copy")
    setup: Text = ""
    caches: Patterns = Field(default_factory=list)
    check: Text = ""
    land: Land = Field(default_factory=Land)
    services: dict[str, Service] = Field(default_factory=dict, max_length=100)

    @property
    def to_be_trusted(self) -> list[Any]:
        """The keys that can run a command, let a file be deleted, or lower a risk.

        A file with only `setup` and `caches` gives just those, so the trust that 0.1.0 stored for it holds.
        """
        landing_keys = {"auto", "services", "environment", "timeout_seconds", "setup_when"}
        written = self.model_dump(
            exclude_defaults=True, include={"check": True, "services": True, "land": landing_keys}
        )
        later_keys = {key: value for key, value in written.items() if value}
        keys: list[Any] = [self.setup, self.caches]
        if later_keys:
            keys.append(later_keys)
        return keys

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.to_be_trusted, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class InForce:
    settings: RepositorySettings
    notes: list[str]
    withheld: RepositorySettings | None = None
    """The file as it is written, if it is not trusted."""
    last_trusted: RepositorySettings | None = None
    """What a person last trusted, if the file now differs from that. It runs nothing, but it still protects."""


def read(root: Path) -> RepositorySettings:
    return config.parse(RepositorySettings, config.read_toml(root / FILE), root / FILE)


def is_trusted(db: Database, project_id: str, written: RepositorySettings) -> bool:
    return not any(written.to_be_trusted) or store.trusted_digest(db, project_id) == written.digest


def _included(path: Path) -> list[str]:
    """Claude Code's list of files to copy, in gitignore's format."""
    try:
        return _valid_patterns(limited_files.read_text(path).splitlines())
    except FileNotFoundError:
        return []
    except ValueError as problem:
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"{path} is not a UTF-8 list of gitignore patterns: {problem}.",
            "Correct that file.",
        ) from None


def in_force(db: Database, primary: Workspace) -> InForce:
    written = read(primary.root)
    lines = [*_included(primary.root / ".worktreeinclude"), *written.copy_files]
    written = written.model_copy(update={"copy_files": lines})
    if is_trusted(db, primary.project_id, written):
        return InForce(written, [])
    plain = {
        "worktree_directory": written.worktree_directory,
        "copy": lines,
        "land": Land(strategy=written.land.strategy),
    }
    return InForce(RepositorySettings.model_construct(**plain), [UNTRUSTED], written)  # type: ignore[arg-type]
