"""Copying one of the primary's files into another checkout, so that the copy leads to that checkout's own things."""

import os
import re
import shutil
from pathlib import Path

from mcp_server.activities.starting.workspace_names import COMPOSE_VARIABLE
from mcp_server.base import disk, sqlite_files
from mcp_server.base.atomic import replacing
from mcp_server.base.repointing import Repointer

_BLOCK_BYTES = 1024 * 1024
_COMPOSE_NAME = re.compile(rf"^(\ufeff?\s*(?:export\s+)?{COMPOSE_VARIABLE}\s*[=:][ \t]*)[^\r\n]*")
_PROGRAM = re.compile(r"""(\bcommand"?\s*[:=]\s*(?:"(?:[^"\\]|\\.)*"|'[^']*'))""")


class Copier:
    def __init__(self, primary_root: Path, root: Path, compose_project: str) -> None:
        self._primary_root = primary_root
        self._root = root
        self._compose_project = compose_project
        self._repointer = Repointer(root, [primary_root], os.path.expanduser("~"))
        self.notes: list[str] = []

    def copy(self, path: str, *, is_client_config: bool) -> bool:
        """Overwrites nothing. Returns whether the checkout now holds the copy."""
        source = self._primary_root / path
        target = self._root / path
        database = sqlite_files.database_of(path)
        if database and sqlite_files.is_database(self._primary_root / database):
            return False  # The database's own copy has its rows.
        link_text = self._link_text(path, is_client_config)
        if os.path.lexists(target):  # Put there by a hook, or by this call before it was interrupted.
            return self._is_copy_there(path, link_text, is_client_config)
        target.parent.mkdir(parents=True, exist_ok=True)
        if link_text:
            os.symlink(link_text, target)
            return True
        own_text = self._own_text(source, is_client_config)
        with replacing(target, sync=False) as draft:
            if sqlite_files.has_rows_beside_it(source):
                sqlite_files.copy(source, draft)
                shutil.copymode(source, draft)
            elif own_text is None:
                shutil.copy2(source, draft)
            else:
                draft.write_bytes(own_text)
                shutil.copymode(source, draft)
        if own_text is None and not is_client_config and self._is_binary_naming_the_primary(source):
            self.notes.append(f"{path} holds the primary's path and is not text, so its copy does too.")
        elif own_text is not None and not is_client_config:
            self.notes.append(
                f"{path} named the primary's folder or Compose project. Its copy names this one's."
            )
        return True

    def repoint_in_place(self, path: str) -> None:
        """For a copy that has been moved here from the folder that this copier takes for the primary."""
        target = self._root / path
        if target.is_symlink() or not target.is_file():
            return
        own_text = self._own_text(target, is_client_config=False)
        if own_text is None:
            return
        with replacing(target) as draft:
            draft.write_bytes(own_text)
            shutil.copymode(target, draft)
        self.notes.append(f"{path} named the worktree's former folder, and now names this one.")

    def _is_copy_there(self, path: str, link_text: str | None, is_client_config: bool) -> bool:
        source = self._primary_root / path
        target = self._root / path
        if target.is_symlink():
            return os.readlink(target) == link_text
        if link_text or not target.is_file():
            return False
        own_text = self._own_text(source, is_client_config)
        if own_text is None:
            return disk.blob_id(target) == disk.blob_id(source)
        return target.read_bytes() == own_text

    def _link_text(self, path: str, is_client_config: bool) -> str | None:
        """None for what is copied as a file. That includes a link to an outside file that names the primary."""
        source = self._primary_root / path
        if not source.is_symlink():
            return None
        reached = Path(os.path.realpath(source))
        if reached.is_relative_to(self._primary_root / ".git"):
            return str(reached)
        if reached.is_relative_to(self._primary_root):
            text = os.readlink(source)
            way_from_root = Path(os.path.normpath(os.path.join(os.path.dirname(path), text)))
            if not way_from_root.is_absolute() and ".." not in way_from_root.parts:
                return text
            return os.path.relpath(reached, source.parent)
        if reached.is_file() and self._own_text(reached, is_client_config) is not None:
            return None
        return str(reached)

    def _own_text(self, source: Path, is_client_config: bool) -> bytes | None:
        """What the copy holds, or None if that is the file as it is. A path of another length would break a binary."""
        with source.open("rb") as file:
            if b"\0" in file.read(_BLOCK_BYTES):  # A binary may have no line end at all.
                return None
            file.seek(0)
            is_altered = False
            for line in file:
                if b"\0" in line:
                    return None
                is_altered = is_altered or self._own_line(line, is_client_config) != line
            if not is_altered:
                return None
            file.seek(0)
            return b"".join(self._own_line(line, is_client_config) for line in file)

    def _own_line(self, line: bytes, is_client_config: bool) -> bytes:
        text = os.fsdecode(line)
        if not is_client_config:
            text = _COMPOSE_NAME.sub(rf"\g<1>{self._compose_project}", self._repointer.text(text))
            return os.fsencode(text)
        # A server's program may be installed in the primary alone. Splitting puts those at the odd positions.
        pieces = _PROGRAM.split(text)
        pieces[::2] = [self._repointer.text(piece) for piece in pieces[::2]]
        return os.fsencode("".join(pieces))

    def _is_binary_naming_the_primary(self, source: Path) -> bool:
        """As far as its beginning shows."""
        with source.open("rb") as file:
            beginning = file.read(_BLOCK_BYTES)
        return b"\0" in beginning and os.fsencode(f"{self._primary_root}/") in beginning
