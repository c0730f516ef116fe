"""The copy of a conversation that Claude Code or Codex keeps in its own folder: noting it, and erasing it."""

import re
import shutil
import time
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from mcp_server import __version__
from mcp_server.agents.conversation.records import Conversation
from mcp_server.agents.runners import installed
from mcp_server.agents.runners.pipe import Ended, Json, Pipe
from mcp_server.base.database import Database
from mcp_server.base.errors import MoorageError
from mcp_server.host.host import Host

CODEX_SECONDS = 30

_FOLDERS = {"claude-code": ("CLAUDE_CONFIG_DIR", ".claude"), "codex": ("CODEX_HOME", ".codex")}
"""The variable that names each program's folder, and the folder's usual name."""
_CLAUDE_CODE_FILES = (
    *("projects/*/{}", "projects/*/{}.*"),
    *("file-history/{}", "session-env/{}", "tasks/{}", "todos/{}-*", "debug/{}.txt"),
)
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def folder_of(runner: str, environment: Mapping[str, str]) -> Path:
    variable, usual_name = _FOLDERS[runner]
    return Path(environment.get(variable) or Path(environment.get("HOME") or Path.home(), usual_name))


def note(db: Database, session_id: str, folder: Path, transcript_id: str) -> None:
    db.run(
        "INSERT OR IGNORE INTO runner_transcripts (session_id, folder, transcript_id) VALUES (?, ?, ?)",
        (session_id, str(folder), transcript_id),
    )


def erase(host: Host, conversation: Conversation) -> list[str]:
    """Erase the program's copies. Returns a sentence about each that is still there."""
    runner = conversation.brief.runner
    if runner not in _FOLDERS and conversation.brief.resume_id:
        return [f"{runner} may keep its own transcript, which Moorage cannot erase."]
    problems = []
    for transcript_id, folder in _copies(host, conversation):
        try:
            if runner == "codex":
                _erase_from_codex(host, folder, transcript_id)
            else:
                _erase_from_claude_code(folder, transcript_id)
        except (OSError, Ended, MoorageError) as failure:
            problems.append(f"{runner}'s own transcript {transcript_id} is still in {folder}: {failure}")
    return problems


def _copies(host: Host, conversation: Conversation) -> list[tuple[str, Path]]:
    rows = host.db.all("SELECT * FROM runner_transcripts WHERE session_id = ?", (conversation.id,))
    copies = [(row["transcript_id"], Path(row["folder"])) for row in rows]
    # Releases up to 0.2.0 noted only the id to resume, and no folder.
    resume_id = conversation.brief.resume_id
    if resume_id and resume_id not in dict(copies):
        copies.append((resume_id, folder_of(conversation.brief.runner, host.environment)))
    return [(transcript_id, folder) for transcript_id, folder in copies if folder.exists()]


def _erase_from_claude_code(folder: Path, transcript_id: str) -> None:
    """It has no command for this."""
    if not _UUID.fullmatch(transcript_id):  # The id goes into patterns of what to delete.
        raise MoorageError("INVALID_STATE", "its id has an unknown form.", "")
    for pattern in _CLAUDE_CODE_FILES:
        for path in folder.glob(pattern.format(transcript_id)):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()


def _erase_from_codex(host: Host, folder: Path, thread_id: str) -> None:
    """Codex keeps a thread in several databases too, so it is asked to delete it."""
    program = installed.require("codex", host.environment)
    environment = {**host.environment, "CODEX_HOME": str(folder)}
    with closing(Pipe([program, "app-server"], folder, environment)) as pipe:
        _ask(pipe, "initialize", {"clientInfo": {"name": "moorage", "version": __version__}})
        pipe.send({"method": "initialized"})
        error = _ask(pipe, "thread/delete", {"threadId": thread_id}).get("error")
    # It also refuses a thread that is gone already.
    if error and any(folder.glob(f"*sessions/**/*{thread_id}*")):
        raise MoorageError("TARGET_UNAVAILABLE", error["message"], "")


def _ask(pipe: Pipe, method: str, params: Json) -> Json:
    pipe.send({"id": method, "method": method, "params": params})
    deadline = time.monotonic() + CODEX_SECONDS
    while time.monotonic() < deadline:
        message = pipe.receive(1)
        if message and message.get("id") == method:
            return message
    raise MoorageError("TARGET_UNAVAILABLE", f"Codex did not answer within {CODEX_SECONDS} s.", "")
