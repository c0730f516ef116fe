"""What each role remembers from loop to loop: Markdown with front matter, shared within a company."""

import logging
import re
import time
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from pathlib import Path

from pydantic import Field, ValidationError

from mcp_server.base import locks
from mcp_server.base.atomic import write_atomic
from mcp_server.base.config import describe
from mcp_server.base.errors import MoorageError
from mcp_server.devloop.models import Record, Role
from mcp_server.devloop.store.loops import companies
from mcp_server.host.host import Host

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

    def rank(self, now: float) -> float:
        written = self.last_updated.replace(tzinfo=self.last_updated.tzinfo or UTC).timestamp()
        return float(self.relevance_score * 0.5 ** (max(now - written, 0) / 86_400 / HALF_LIFE_DAYS))


def slug(text: str) -> str:
    """Lower-case letters, digits and hyphens, in any script, short enough for a file's name."""
    kept = re.sub(r"[^\w-]|_", "", re.sub(r"\s+", "-", text.lower()))
    return re.sub(r"-+", "-", kept).strip("-")[:60]


def folder(host: Host, company: str) -> Path:
    return companies(host) / company / "memory" / "devloop"


def path_of(host: Host, company: str, agent: Role, topic: str) -> Path:
    if not slug(topic):
        raise MoorageError("INVALID_ARGUMENT", "The topic has no letter or digit.", "Name it in a few words.")
    return folder(host, company) / agent / f"{slug(topic)}.md"


def record(
    host: Host,
    company: str,
    agent: Role,
    topic: str,
    content: str,
    relevance: float | None,
    loop_id: str | None,
) -> tuple[Memory, Path]:
    """Add to a topic. What it already says moves to the end, and the oldest lines go when it is full."""
    path = path_of(host, company, agent, host.secrets().mask(topic))
    now = datetime.now(UTC).replace(microsecond=0)
    with _lock(host, company):
        memory = _read(path) if path.exists() else Memory(agent=agent, topic=path.stem, last_updated=now)
        memory.last_updated = now
        if relevance is not None:
            memory.relevance_score = relevance
        if loop_id and loop_id not in memory.project_refs:
            memory.project_refs = [*memory.project_refs, loop_id][-50:]
        new = host.secrets().mask(content).strip().splitlines()
        repeated = {line for line in new if any(map(str.isalnum, line))}
        old = [line for line in memory.content.splitlines() if line not in repeated]
        memory.content = ""
        room = MAX_BYTES - len(_render(memory).encode()) - 16  # `hits` will grow.
        memory.content = _newest(old, new, room)
        write_atomic(path, _render(memory))
    return memory, path


def _newest(old: list[str], new: list[str], room: int) -> str:
    text = "\n".join(new).encode()[:room].decode(errors="ignore")
    room -= len(text.encode())
    for line in reversed(old):
        room -= len(line.encode()) + 1
        if room < 0:
            break
        text = f"{line}\n{text}"
    return text.strip()


def everything(host: Host, company: str, agent: str = "*") -> list[tuple[Memory, Path]]:
    """The best first. A file that cannot be read is named on stderr and left out."""
    found = []
    for path in sorted(folder(host, company).glob(f"{agent}/*.md")):
        try:
            found.append((_read(path), path))
        except (MoorageError, FileNotFoundError) as problem:
            logging.getLogger("moorage").warning("%s", problem)
    now = time.time()
    return sorted(found, key=lambda pair: -pair[0].rank(now))


def inject(host: Host, company: str, agent: Role, count: int) -> list[Memory]:
    """The memories for a brief. Each gains a hit."""
    if not count or not (folder(host, company) / agent).is_dir():
        return []
    with _lock(host, company):
        chosen = everything(host, company, agent)[:count]
        for memory, path in chosen:
            memory.hits += 1
            write_atomic(path, _render(memory), sync=False)
    return [memory for memory, _ in chosen]


def delete(host: Host, company: str, agent: Role, topic: str) -> None:
    path = path_of(host, company, agent, topic)
    with _lock(host, company):
        # A person may have named the file otherwise than its topic.
        paths = [at for memory, at in everything(host, company, agent) if memory.topic == topic] or [path]
        if not paths[0].exists():
            raise MoorageError(
                "NOT_FOUND", f"{agent} has no memory {path.stem!r}.", "See `moorage loop memories`."
            )
        paths[0].unlink()


def _lock(host: Host, company: str) -> AbstractContextManager[None]:
    return locks.hold(host.lock("memory", company))


def _read(path: Path) -> Memory:
    import frontmatter
    import yaml
    from frontmatter.default_handlers import YAMLHandler

    try:
        facts, content = frontmatter.parse(path.read_text("utf-8-sig"), handler=YAMLHandler())
        return Memory.model_validate(
            {**{str(key).lower(): value for key, value in facts.items()}, "content": content}
        )
    except (ValueError, yaml.YAMLError) as problem:
        why = describe(problem) if isinstance(problem, ValidationError) else str(problem)
        raise MoorageError(
            "INVALID_DOCUMENT", f"{path} is not a valid memory: {why}.", "Correct that file, or delete it."
        ) from None


def _render(memory: Memory) -> str:
    import yaml

    facts = memory.model_dump(mode="json", exclude={"content"})
    head = yaml.safe_dump(facts, sort_keys=False, allow_unicode=True, default_flow_style=None)
    return f"---\n{head}---\n\n{memory.content}\n"
