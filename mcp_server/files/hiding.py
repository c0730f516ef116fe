"""Keeps secrets in files from a hosted agent, and keeps the agent from saving the mask in their place."""

from functools import cache
from pathlib import Path

from mcp_server.base.errors import MoorageError
from mcp_server.base.secrets import MASK, is_secret_file
from mcp_server.files import text
from mcp_server.files.confinement import Fence
from mcp_server.files.searching import EXCERPT, Match
from mcp_server.host.call import Call


def names_secret_file(call: Call, given: str) -> bool:
    """By the name as it was written, or by where its links lead."""
    with text.explained(given):
        real = Fence.of(call).resolve(given)
        return (is_secret_file(Path(given).name) or is_secret_file(real.name)) and real.is_file()


def as_shown(call: Call, content: str) -> str:
    """A whole file's text as the caller may see it. Masking before it is cut leaves no half of a secret."""
    if call.caller.kind != "agent" or call.channel.approved:
        return content
    return call.secrets.mask(content, keep_lines=True)


def matches_as_shown(call: Call, root: Path, matches: list[Match]) -> list[Match]:
    if call.caller.kind != "agent":
        return matches

    @cache
    def lines_of(name: str) -> list[tuple[str, str]]:
        try:
            content = (root / name).read_bytes().decode("utf-8-sig", "replace").replace("\r\n", "\n")
        except OSError:
            return []
        return list(zip(content.split("\n"), as_shown(call, content).split("\n"), strict=False))

    def shown(match: Match) -> Match:
        lines = lines_of(match.path)
        if match.line > len(lines):  # The file has changed since it was searched.
            return match.model_copy(update={"text": MASK})
        line, masked = lines[match.line - 1]
        start = max(0, min(line.find(match.text), len(masked) - EXCERPT))
        return match.model_copy(update={"text": masked[start : start + EXCERPT]})

    return list(map(shown, matches))


def refuse_mask_over_secret(call: Call, name: str, before: bytes, after: bytes) -> None:
    """Refuse a change that drops a line with hidden text and brings a new line with the mask."""
    if call.caller.kind != "agent" or MASK.encode() not in after:
        return
    old = before.decode("utf-8-sig", "replace")
    new = after.decode("utf-8-sig", "replace")
    old_lines = set(old.splitlines())
    new_lines = set(new.splitlines())
    hidden = old_lines - set(call.secrets.mask(old, keep_lines=True).splitlines())
    if hidden - new_lines and any(MASK in line for line in new_lines - old_lines):
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"{name} holds a secret that you were shown as {MASK}. This would save {MASK} in its place.",
            f"Use files.edit on the text around it, with no {MASK} in `old` or `new`.",
        )
