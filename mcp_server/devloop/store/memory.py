"""What each role remembers from loop to loop: Markdown with front matter.

A memory stays with the repository where it was recorded, unless a person has set a company to share it in.
"""

import logging
import math
import re
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pydantic import Field, ValidationError

from mcp_server.base import locks
from mcp_server.base.atomic import write_atomic
from mcp_server.base.config import describe
from mcp_server.base.errors import MoorageError
from mcp_server.devloop.models import Record, Role, settings
from mcp_server.devloop.store import loops
from mcp_server.host.host import Host
from mcp_server.host.records import journal

MAX_BYTES = 8000
HALF_LIFE_DAYS = 30


class Memory(Record):
    agent: str
    topic: str
    project_refs: list[str] = Field(default_factory=list)
    last_updated: datetime
    relevance_score: float = Field(default=0.5, ge=0, le=1)
    hits: int = 0
    content: str = ""

    @property
    def written_at(self) -> float:
        """As a timestamp. A time that names no zone is taken as UTC."""
        return self.last_updated.replace(tzinfo=self.last_updated.tzinfo or UTC).timestamp()

    def rank(self, now: float) -> float:
        age_in_days = max(now - self.written_at, 0) / 86_400
        return float(self.relevance_score * 0.5 ** (age_in_days / HALF_LIFE_DAYS))


def slug(text: str) -> str:
    """Lower-case letters, digits and hyphens, in any script, short enough for a file's name."""
    kept = re.sub(r"[^\w-]|_", "", re.sub(r"\s+", "-", text.lower()))
    return re.sub(r"-+", "-", kept).strip("-")[:60]


@dataclass(frozen=True)
class Scope:
    """Whose memories are meant."""

    company: str
    project_id: str | None
    """None is every repository, for a person who names none."""


def _is_shared(host: Host, company: str) -> bool:
    """Whether a person chose this company."""
    chosen = settings(host)
    return company != "default" or (company == chosen.company and "company" in chosen.model_fields_set)


def _company_folder(host: Host, company: str) -> Path:
    return loops.companies(host) / company / "memory" / "devloop"


def _repositories_folder(host: Host, company: str) -> Path:
    return loops.companies(host) / company / "memory" / "repositories"


def archive_of(path: Path) -> Path:
    """The file that keeps what no longer fits in the memory at `path`."""
    return path.parent / "archive" / path.name


def record(
    host: Host,
    scope: Scope,
    agent: Role,
    topic: str,
    content: str,
    relevance: float | None,
    loop_id: str | None,
    *,
    replace: bool = False,
) -> tuple[Memory, Path]:
    """Add to a topic. What it already says moves to the end, and the oldest lines are archived when it is full.

    With `replace`, all that it said is archived.
    """
    if not slug(topic):
        raise MoorageError("INVALID_ARGUMENT", "The topic has no letter or digit.", "Name it in a few words.")
    path = _folder_to_record_in(host, scope) / agent / f"{slug(topic)}.md"
    now = datetime.now(UTC).replace(microsecond=0)
    with _lock(host, scope.company):
        if path.exists():
            memory = _read(path)
            memory.last_updated = now
            memory.hits += 1
        else:
            memory = Memory(agent=agent, topic=path.stem, last_updated=now)
        if relevance is not None:
            memory.relevance_score = relevance
        refs = memory.project_refs
        if loop_id and loop_id not in refs:
            refs = [*refs, loop_id][-50:]
        # Assigned even if unchanged: only then is the field written, which `_concerns` relies on.
        memory.project_refs = refs
        cut = _add_content(memory, content, replace=replace)
        if cut:  # First, so that a crash between the two writes loses nothing.
            archived = loops.read_text(archive_of(path)) or ""
            write_atomic(archive_of(path), archived + "\n".join(cut) + "\n")
        write_atomic(path, _render(memory))
    return memory, path


def _folder_to_record_in(host: Host, scope: Scope) -> Path:
    if _is_shared(host, scope.company):
        return _company_folder(host, scope.company)
    if scope.project_id:
        return _repositories_folder(host, scope.company) / scope.project_id
    raise MoorageError("INVALID_STATE", "A memory belongs to a repository.", "Run this in one.")


def _add_content(memory: Memory, content: str, *, replace: bool) -> list[str]:
    """Returns the lines to archive."""
    new = content.strip().splitlines()
    repeated = {line for line in new if any(map(str.isalnum, line))}
    old = [line for line in memory.content.splitlines() if line not in repeated]
    memory.content = ""
    room = MAX_BYTES - len(_render(memory).encode()) - 16  # `hits` will grow.
    if replace:
        memory.content, cut = _newest([], new, room)
        return [*old, *cut]
    memory.content, cut = _newest(old, new, room)
    return cut


def _newest(old: list[str], new: list[str], room: int) -> tuple[str, list[str]]:
    """The text that fits in `room` bytes, and the lines to archive."""
    whole = "\n".join(new).encode()
    if len(whole) > room:
        return whole[:room].decode(errors="ignore").strip(), [*old, *new]
    size = len("\n".join([*old, *new]).encode())
    first = 0
    while size > room:
        size -= len(old[first].encode()) + 1
        first += 1
    return "\n".join([*old[first:], *new]).strip(), old[:first]


def key_of(remembered: tuple[Memory, Path]) -> tuple[float, str]:
    """Sorts as `rank` does, the best first, but is the same at any time: all memories fade at one rate."""
    memory, path = remembered
    half_lives = memory.written_at / 86_400 / HALF_LIFE_DAYS
    return -(math.log2(max(memory.relevance_score, 1e-300)) + half_lives), str(path)


def everything(host: Host, scope: Scope, agent: str = "*") -> list[tuple[Memory, Path]]:
    """The best first. A file that cannot be read is named on stderr and left out."""
    own = sorted(_repositories_folder(host, scope.company).glob(f"{scope.project_id or '*'}/{agent}/*.md"))
    common = sorted(_company_folder(host, scope.company).glob(f"{agent}/*.md"))
    sees_all = scope.project_id is None or _is_shared(host, scope.company)
    visible = []
    for path in (*own, *common):
        try:
            memory = _read(path)
        except (MoorageError, FileNotFoundError) as problem:
            logging.getLogger("moorage").warning("%s", problem)
            continue
        if sees_all or path in own or _concerns(host, scope, memory):
            visible.append((memory, path))
    now = time.time()
    return sorted(visible, key=lambda pair: -pair[0].rank(now))


def _concerns(host: Host, scope: Scope, memory: Memory) -> bool:
    """Whether a memory in the company's folder, where 0.1.0 kept those of every repository, is this one's."""
    if "project_refs" not in memory.model_fields_set:
        return True  # Moorage always writes that field, so a person put this file here.
    if memory.project_refs:
        named = (folder for folder in loops.folders(host) if folder.name in memory.project_refs)
        return any(loops.project_of(host, folder) == scope.project_id for folder in named)
    recorded = journal.arguments_in_project(host.db, scope.project_id or "", "devloop.recordMemory")
    return any((call["agent"], slug(call["topic"])) == (memory.agent, memory.topic) for call in recorded)


def inject(host: Host, scope: Scope, agent: Role, count: int) -> list[tuple[Memory, Path]]:
    """The memories for a brief. Each gains a hit."""
    if not count:
        return []
    with _lock(host, scope.company):
        chosen = everything(host, scope, agent)[:count]
        for memory, path in chosen:
            memory.hits += 1
            write_atomic(path, _render(memory), sync=False)
    return chosen


def delete(host: Host, scope: Scope, agent: Role, topic: str) -> None:
    """Delete a topic and its archive."""
    with _lock(host, scope.company):
        # A person may have named the file otherwise than its topic.
        remembered = everything(host, scope, agent)
        paths = [path for memory, path in remembered if memory.topic == topic or path.stem == slug(topic)]
        if not paths:
            raise MoorageError(
                "NOT_FOUND", f"{agent} has no memory {slug(topic)!r}.", "See `moorage loop memories`."
            )
        if len(paths) > 1 and scope.project_id is None:
            raise MoorageError(
                "INVALID_ARGUMENT",
                f"{agent} has a memory {slug(topic)!r} in several repositories.",
                "Add `--loop ID`, with any loop of the repository that you mean.",
            )
        for path in paths:
            archive_of(path).unlink(missing_ok=True)
            path.unlink()


def _lock(host: Host, company: str) -> AbstractContextManager[None]:
    return locks.hold(host.lock("memory", company))


def _read(path: Path) -> Memory:
    import frontmatter
    import yaml
    from frontmatter.default_handlers import YAMLHandler

    try:
        facts, content = frontmatter.parse(path.read_text("utf-8-sig"), handler=YAMLHandler())
        fields = {str(key).lower(): value for key, value in facts.items()}
        return Memory.model_validate({**fields, "content": content})
    except (ValueError, yaml.YAMLError) as problem:
        why = describe(problem) if isinstance(problem, ValidationError) else str(problem)
        raise MoorageError(
            "INVALID_DOCUMENT", f"{path} is not a valid memory: {why}.", "Correct that file, or delete it."
        ) from None


def _render(memory: Memory) -> str:
    import yaml

    unsaid = {"project_refs"} - memory.model_fields_set
    facts = memory.model_dump(mode="json", exclude={"content", *unsaid})
    head = yaml.safe_dump(facts, sort_keys=False, allow_unicode=True, default_flow_style=None)
    return f"---\n{head}---\n\n{memory.content}\n"
