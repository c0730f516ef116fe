"""The `files` toolset."""

import hashlib
import math
import os
from collections.abc import Callable
from itertools import islice
from typing import Annotated, Literal

from pydantic import Field, field_validator

from mcp_server.base import locks
from mcp_server.base.atomic import write_atomic
from mcp_server.base.errors import MoorageError
from mcp_server.base.secrets import is_secret_file
from mcp_server.files import hiding, previews, searching, text
from mcp_server.files.confinement import Fence
from mcp_server.files.searching import Match, walk
from mcp_server.host.call import Call
from mcp_server.host.declaration import operation
from mcp_server.host.grants import Risk
from mcp_server.host.wire import (
    Arguments,
    Key,
    Model,
    PageArguments,
    at_most,
    last_key,
    page_after,
    page_of_list,
    page_of_text,
    unchanged,
)

MAX_ENTRIES = 1000

Location = Annotated[str, at_most(4096)]


class FileArguments(Arguments):
    path: Location = Field(min_length=1)

    @field_validator("path")
    @classmethod
    def _names_a_file(cls, path: str) -> str:
        if path.endswith("/"):
            raise ValueError("ends in a slash, so it names a folder; give a file")
        return path


class ReadArguments(FileArguments):
    start_line: int = Field(1, ge=1, description="From 1.")
    line_count: int | None = Field(None, ge=1, description="Default: to the end.")
    cursor: str | None = None


class Content(Model):
    path: str
    content: str
    total_lines: int
    next_cursor: str | None = None


def _risk_of_reading(call: Call, args: ReadArguments) -> Risk:
    if hiding.names_secret_file(call, args.path):
        return "high"
    return "low"


@operation("files.read", effect="read", binding="acts", risk_of=_risk_of_reading)
def read(call: Call, args: ReadArguments) -> Content:
    """Read a UTF-8 text file in the bound workspace: all of it, or lineCount lines from startLine (default 1).

    A file of secrets, such as .env, needs a person's approval.
    """
    fence = Fence.of(call)
    with text.explained(args.path):
        path = fence.resolve(args.path)
        whole = text.decode(text.read_bytes(path, args.path), args.path)
    lines = hiding.as_shown(call, whole).split("\n")
    start = args.start_line - 1
    end = start + (args.line_count or len(lines))
    chosen = "\n".join(lines[start:end])
    if end < len(lines):
        chosen += "\n"
    total_lines = len(lines)
    if not lines[-1]:  # Nothing follows the last line feed.
        total_lines -= 1
    content, cursor = page_of_text(chosen, args.cursor)
    return Content(
        path=searching.displayed(fence.name(path)),
        content=content,
        total_lines=total_lines,
        next_cursor=cursor,
    )


class Changed(Model):
    path: str
    bytes: int
    created: bool
    replacements: int | None = None


def _target(call: Call, args: FileArguments) -> list[str]:
    """A grant's paths are checked against where the bytes would land, not the link that leads there."""
    fence = Fence.of(call)
    with text.explained(args.path):
        return [fence.name(fence.resolve(args.path, writing=True))]


def _digest(data: bytes | None) -> str:
    if data is None:
        return "absent"
    return hashlib.sha256(data).hexdigest()


def _change(call: Call, name: str, change: Callable[[bytes | None], tuple[bytes, int | None]]) -> Changed:
    """Replace one file with what `change` makes of it. Changes take turns, so none undoes another."""
    fence = Fence.of(call)
    with text.explained(name), locks.hold(call.host.lock("files", call.workspace.id)):
        path = fence.resolve(name, writing=True)
        before = None
        if os.path.lexists(path):
            before = text.read_bytes(path, name)
        # A call that has a stage was interrupted, before its write or after it.
        if call.stage and _digest(before) == call.noted["after"]:
            return Changed.model_validate(call.noted["result"])
        if call.stage and _digest(before) != call.noted["before"]:
            raise MoorageError(
                "RECONCILE_REQUIRED",
                f"The call was interrupted, and {name} has changed since. It was not written again.",
                "Read the file, and use a new operationId if the change is still needed.",
            )
        text.check_writable(path, name)
        after, replacements = change(before)
        hiding.refuse_mask_over_secret(call, name, before or b"", after)
        result = Changed(
            path=searching.displayed(fence.name(path)),
            bytes=len(after),
            created=before is None,
            replacements=replacements,
        )
        call.host.checkpoint(call.workspace, f"before writing {name}")
        call.note("writing", before=_digest(before), after=_digest(after), result=result.to_wire())
        write_atomic(path, after)
        return result


class WriteArguments(FileArguments):
    content: str


def _preview_write(call: Call, args: WriteArguments) -> str:
    return previews.diff(call, args.path, lambda before: text.rewritten(before or b"", args.content))


@operation(
    "files.write",
    explain=_preview_write,
    idempotent=True,
    effect="resumable",
    unrecorded=("content",),
    binding="acts",
    writes=_target,
    destructive=True,
)
def write(call: Call, args: WriteArguments) -> Changed:
    """Create a file in the bound workspace, with its folders, or replace all of one. For a part, use files.edit."""
    return _change(call, args.path, lambda before: (text.rewritten(before or b"", args.content), None))


class EditArguments(FileArguments):
    old: str = Field(min_length=1, description="The exact text to find.")
    new: str = Field(description="What replaces it.")
    replace_all: bool = Field(default=False, description="Every occurrence.")


def _edited(args: EditArguments, before: bytes | None) -> tuple[bytes, int]:
    if before is None:
        raise FileNotFoundError
    return text.edited(before, args.path, args.old, args.new, everywhere=args.replace_all)


def _preview_edit(call: Call, args: EditArguments) -> str:
    return previews.diff(call, args.path, lambda before: _edited(args, before)[0])


@operation(
    "files.edit",
    explain=_preview_edit,
    effect="resumable",
    unrecorded=("old", "new"),
    binding="acts",
    writes=_target,
    destructive=True,
)
def edit(call: Call, args: EditArguments) -> Changed:
    """Replace the exact text `old` with `new` in a file. It must occur once, unless replaceAll (default false).

    Line ends and the file's mode are kept.
    """
    return _change(call, args.path, lambda before: _edited(args, before))


class ListArguments(PageArguments):
    path: Location = "."
    recursive: bool = Field(default=False, description="Enter folders.")
    max_depth: int | None = Field(None, ge=1, description="Levels to enter.")
    skip_noise: bool = Field(default=True, description="Don't enter generated folders.")
    limit: int = Field(MAX_ENTRIES, ge=1, le=MAX_ENTRIES)


class ListedFile(Model):
    path: str
    type: Literal["file", "directory", "link", "other"]
    size: int | None = None
    pruned: bool | None = None


class Listing(Model):
    entries: list[ListedFile]
    truncated: bool
    next_cursor: str | None = None


def _entry(fence: Fence, entry: os.DirEntry[str], pruned: bool) -> ListedFile:
    path = searching.displayed(os.path.relpath(entry, fence.root))
    if entry.is_symlink():
        return ListedFile(path=path, type="link")
    if entry.is_dir():
        return ListedFile(path=path, type="directory", pruned=pruned or None)
    try:
        if entry.is_file():
            return ListedFile(path=path, type="file", size=entry.stat().st_size)
        return ListedFile(path=path, type="other", size=entry.stat().st_size)
    except FileNotFoundError:  # A build may be deleting it.
        return ListedFile(path=path, type="other")


def _shallow_first(entry: os.DirEntry[str]) -> Key:
    """The order of `walk`. NUL sorts before every character of a name, so `a/z` comes before `a-b/c`."""
    return entry.path.count("/"), entry.path.replace("/", "\0")


@operation("files.list", effect="read", binding="acts")
def list_files(call: Call, args: ListArguments) -> Listing:
    """List a folder (default: the workspace's root), shallow entries first, stopping at 1,000 with `truncated`.

    With recursive (default false), folders such as node_modules are shown as `pruned` and not
    entered, unless skipNoise is false.
    """
    fence = Fence.of(call)
    default_depth = math.inf if args.recursive else 1
    depth = args.max_depth or default_depth
    with text.explained(args.path):
        walked = walk(fence, fence.resolve(args.path), depth=depth, skip_noise=args.skip_noise)
        reached = list(islice(walked, MAX_ENTRIES + 1))
        entries, cursor = page_of_list(
            reached[:MAX_ENTRIES],
            args,
            key=lambda item: _shallow_first(item.entry),
            show=lambda item: _entry(fence, item.entry, item.is_pruned),
        )
    return Listing(entries=entries, truncated=len(reached) > MAX_ENTRIES, next_cursor=cursor)


class SearchArguments(PageArguments):
    pattern: Annotated[str, at_most(4096)] = Field(min_length=1, description="Python regex.")
    path: Location = "."
    glob: Location | None = Field(default=None, description="Like *.py.")
    ignore_case: bool = Field(default=False, description="Match either case.")


class Matches(Model):
    matches: list[Match]
    next_cursor: str | None = None


@operation("files.search", effect="read", binding="acts")
def search(call: Call, args: SearchArguments) -> Matches:
    """Find lines that match a Python regular expression, under path (default: the whole workspace).

    glob, such as *.{ts,tsx}, picks files. Binary files, files of secrets and folders such as node_modules
    are skipped.
    """
    fence = Fence.of(call)
    after = last_key(args.cursor, str, int)
    with text.explained(args.path):
        files = searching.files_under(fence, fence.resolve(args.path), args.glob)
    if not call.is_unguarded_person:
        if hiding.names_secret_file(call, args.path):
            raise MoorageError(
                "PERMISSION_DENIED",
                f"{args.path} is a file of secrets, so it is not searched.",
                "If you need it, files.read asks a person.",
            )
        files = [name for name in files if not is_secret_file(name)]
    keyed = searching.search(
        fence.root, files, args.pattern, ignore_case=args.ignore_case, after=after, most=args.limit + 1
    )
    shown = hiding.matches_as_shown(call, fence.root, [match for _, match in keyed])
    keys = [key for key, _ in keyed]
    matches, cursor = page_after(zip(keys, shown, strict=True), args, unchanged)
    return Matches(matches=matches, next_cursor=cursor)
