"""A project's `.moorage.toml`, and a person's trust in it.

The file is read from the primary checkout, where any branch may be checked out. So the text that a person trusted
is stored, and decides what is in force:

    the file says what was trusted    the file
    the file is absent                the trusted text
    the file says something else      nothing that needs trust, until a person has reviewed it

`[env]` is always the trusted text's: without it, a worktree's commands would reach the primary's database.
"""

import hashlib
import json
import re
import sqlite3
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from mcp_server.base import config, limited_files
from mcp_server.base.atomic import write_atomic
from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.host.records.workspaces import Workspace
from mcp_server.host.wire import NOT_BLANK, at_most
from mcp_server.vcs import objects
from mcp_server.workspaces import discovery, store

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

FILE = ".moorage.toml"
MOST_VERSIONS_SEARCHED = 50

UNTRUSTED = (
    f"The commands and cache names in {FILE} were not used, since no person has trusted them "
    "as they now read. The user can review them with `moorage init`."
)
CHECK_IN_DOUBT = (
    f"{FILE} is not as a person last trusted it, so the project's check cannot run. "
    "Review it with `moorage init`."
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

    @property
    def has_port(self) -> bool:
        return self.port and not self.once


class Land(config.Settings):
    auto: bool = False
    strategy: Literal["rebase", "squash", "merge"] = "rebase"
    services: list[str] = Field(default_factory=list)
    environment: Text = ""
    timeout_seconds: int = Field(default=3600, gt=0, le=7 * 86_400)
    """For the set-up and for the check, each."""
    setup_when: Patterns = Field(default_factory=list)
    """With these, a candidate's set-up is skipped unless a file that matches differs from the last candidate's."""
    junit: Patterns = Field(default_factory=list)
    """Where the check writes its reports, if not in $MOORAGE_JUNIT."""


class RepositorySettings(config.Settings):
    worktree_directory: Text = ""
    copy_files: Patterns = Field(default_factory=list, alias="copy")
    setup: Text = ""
    caches: Patterns = Field(default_factory=list)
    check: Text = ""
    teardown: Text = ""
    """Runs before a worktree is removed."""
    env: dict[str, Text] = Field(default_factory=dict)
    """For every command and service in a workspace."""
    land: Land = Field(default_factory=Land)
    services: dict[str, Service] = Field(default_factory=dict, max_length=100)

    @model_validator(mode="after")
    def _check_env(self) -> Self:
        meaningful = {"${MOORAGE_WORKSPACE}"}
        for name, service in self.services.items():
            if service.has_port:
                meaningful.update((f"${{{name}.port}}", f"${{{name}.url}}"))
        for variables in (self.env, *(service.env for service in self.services.values())):
            for variable, text in variables.items():
                if re.search(r"\$MOORAGE_WORKSPACE\w", text):
                    raise ValueError(
                        f"env.{variable[:80]}: write ${{MOORAGE_WORKSPACE}} before a letter or `_`"
                    )
        for variable, text in self.env.items():
            if not re.fullmatch(r"[A-Za-z_]\w*", variable, re.ASCII):
                raise ValueError(f"env: {variable[:80]!r} cannot be a variable's name")
            for reference in re.findall(r"\$\{[^}]*\}?|\$PORT\b", text):
                if reference not in meaningful:
                    raise ValueError(
                        f"env.{variable}: {reference[:80]} means nothing here: write $MOORAGE_WORKSPACE, "
                        "or ${NAME.port} or ${NAME.url} with the name of a service that has a port"
                    )
        return self

    @property
    def to_be_trusted(self) -> list[Any]:
        """The keys that can run a command, let a file be deleted, or lower a risk.

        A file with only `setup` and `caches` gives just those, so the trust that 0.1.0 stored for it holds.
        """
        landing_keys = {"auto", "services", "environment", "timeout_seconds", "setup_when", "junit"}
        written = self.model_dump(
            exclude_defaults=True,
            include={"check": True, "teardown": True, "env": True, "services": True, "land": landing_keys},
        )
        later_keys = {key: value for key, value in written.items() if value}
        keys: list[Any] = [self.setup, self.caches]
        if later_keys:
            keys.append(later_keys)
        return keys

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.to_be_trusted, sort_keys=True).encode()).hexdigest()


NOTHING = RepositorySettings()
"""What a project with no file has."""


@dataclass(frozen=True)
class InForce:
    settings: RepositorySettings
    notes: list[str]
    withheld: RepositorySettings | None = None
    """The file as it is written, if it is not trusted."""
    last_trusted: RepositorySettings | None = None
    """What a person last trusted, if the file now differs from that. It runs nothing, but it still protects."""

    @property
    def is_check_in_doubt(self) -> bool:
        """Whether the project has a check, or may have had one, that cannot run until a person has looked."""
        if self.withheld is None:
            return False
        if self.last_trusted is None:
            return True
        return bool(self.withheld.check or self.last_trusted.check)


def parse(text: str, root: Path) -> RepositorySettings:
    """The settings in this text of the file at `root`."""
    return config.parse(RepositorySettings, config.parse_toml(text, root / FILE), root / FILE)


def read_text(root: Path) -> str | None:
    """None if the file is absent."""
    return config.read_text(root / FILE)


def read(root: Path) -> RepositorySettings:
    """The file as it is written, trusted or not."""
    return parse(read_text(root) or "", root)


def digest_of_text(text: str) -> str:
    """Unlike `RepositorySettings.digest`, it changes with every character."""
    return hashlib.sha256(text.encode()).hexdigest()


def trust(db: Database, primary: Workspace, text: str) -> None:
    store.trust(db, primary.project_id, parse(text, primary.root).digest, text)


def trusted_digest(db: Database, primary: Workspace) -> str:
    return store.trusted_digest(db, primary.project_id) or NOTHING.digest


def trusted_text(db: Database, primary: Workspace) -> str | None:
    """What a person last trusted: empty if nothing, and None if it can no longer be told."""
    digest = trusted_digest(db, primary)
    if digest == NOTHING.digest:
        return ""
    text = store.trusted_text(db, primary.project_id, digest)
    if text is not None:
        return text
    return _find_in_history(db, primary, digest)


def _find_in_history(db: Database, primary: Workspace, digest: str) -> str | None:
    """Releases up to 0.2.0 stored only a digest. The text that it stands for was usually committed."""
    if primary.common_dir is None:
        return None
    for content in objects.versions_of_file(primary.common_dir, FILE, MOST_VERSIONS_SEARCHED):
        with suppress(MoorageError, UnicodeDecodeError):
            text = content.decode("utf-8-sig")
            if parse(text, primary.root).digest == digest:
                _remember(db, primary, digest, text)
                return text
    return None


def _remember(db: Database, primary: Workspace, digest: str, text: str) -> None:
    """Store the present wording of what is trusted. It may have gained keys that need no trust."""
    if store.trusted_text(db, primary.project_id, digest) != text:
        with suppress(
            sqlite3.OperationalError, OSError
        ):  # On a full disk, the settings must still be readable.
            store.set_trusted_text(db, primary.project_id, digest, text)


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
    text = read_text(primary.root)
    written = parse(text or "", primary.root)
    if written.digest == trusted_digest(db, primary):
        if text is not None and written.digest != NOTHING.digest:
            _remember(db, primary, written.digest, text)
        return InForce(_with_included(primary, written), [])
    last_trusted = None
    last_text = trusted_text(db, primary)
    if last_text is not None:
        last_trusted = parse(last_text, primary.root)
    if text is None and last_trusted is not None:
        return InForce(_with_included(primary, last_trusted), [])
    written = _with_included(primary, written)
    needing_no_trust = {
        "worktree_directory": written.worktree_directory,
        "copy_files": written.copy_files,
        "land": Land(strategy=written.land.strategy),
    }
    return InForce(NOTHING.model_copy(update=needing_no_trust), [UNTRUSTED], written, last_trusted)


def applying_to(db: Database, workspace: Workspace) -> RepositorySettings:
    """What a scratch checkout was pinned to, or else what was last trusted. It does not read the file."""
    if settings := pinned(db, workspace):
        return settings
    digest = store.trusted_digest(db, workspace.project_id)
    if digest is None:
        return NOTHING
    return _parse_trusted(store.trusted_text(db, workspace.project_id, digest) or "")


@lru_cache(maxsize=16)
def _parse_trusted(text: str) -> RepositorySettings:
    try:
        return parse(text, Path())
    except MoorageError:  # A newer release trusted keys that this one does not know. `in_force` says so.
        return NOTHING


def pin(scratch: Workspace, settings: RepositorySettings) -> None:
    """Have a scratch checkout keep these settings, whatever is trusted meanwhile."""
    write_atomic(_pin_of(scratch), settings.model_dump_json(by_alias=True), mode=0o600)


def pinned(db: Database, workspace: Workspace) -> RepositorySettings | None:
    if not workspace.root.is_relative_to(db.path.parent / discovery.SCRATCH_FOLDER):
        return None
    try:
        return RepositorySettings.model_validate_json(_pin_of(workspace).read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def _pin_of(scratch: Workspace) -> Path:
    return scratch.root.with_name(".settings.json")


def _with_included(primary: Workspace, settings: RepositorySettings) -> RepositorySettings:
    lines = [*_included(primary.root / ".worktreeinclude"), *settings.copy_files]
    return settings.model_copy(update={"copy_files": lines})
