"""What counts as a cache, which a cleanup deletes unsaved, and as build output, which it saves.

Only what git ignores is ever judged here. The names are in `base/generated.py`.
"""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from mcp_server.base import disk
from mcp_server.base.generated import FILES, FOLDERS, MARKERS, OF_A_VENV, OUTPUT, PLACES, SIGNED_CACHES
from mcp_server.vcs.working_tree import WorkingTree
from mcp_server.workspaces import settings as project_settings

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

Generated = Literal["cache", "output"]


@dataclass
class Caches:
    root: Path
    extra: list[str]
    """The project's own, as gitignore patterns."""

    def is_file(self, path: str) -> bool:
        return bool(FILES.match(os.path.basename(path))) or self._is_of_a_venv(path) or self._is_extra(path)

    def is_folder(self, path: str, *, named_by_a_rule: bool) -> bool:
        """Whether the folder is generated at all, as a cache or as build output."""
        return self.kind_of_folder(path, named_by_a_rule=named_by_a_rule) is not None

    def kind_of_folder(self, path: str, *, named_by_a_rule: bool) -> Generated | None:
        """`named_by_a_rule` is false for a folder that is ignored only because one above it is."""
        parent, name = os.path.split(path)
        if FOLDERS.match(name) or f"/{path}".endswith(tuple(f"/{place}" for place in PLACES)):
            return "cache"
        if self._is_extra(f"{path}/") or self._is_of_a_venv(path):
            return "cache"
        is_venv = self._has(path, "pyvenv.cfg")
        if not is_venv and any(self._has(path, marker) for marker in MARKERS):
            return "cache"
        if name == ".venv":  # Its own parts are caches. Anything beside them may be a person's.
            return "output"
        if is_venv or not named_by_a_rule:
            return None
        signs = SIGNED_CACHES.get(name) or OUTPUT.get(name, "")
        if not self._has_any_match(parent, signs.split()):
            return None
        if name in SIGNED_CACHES:
            return "cache"
        return "output"

    def ignored_from_within(self, tree: WorkingTree, ignored: list[str]) -> dict[str, Generated]:
        """The generated folders whose contents are ignored while they are not, as with a `.gitignore` of `*` inside.

        A source folder of the same name is told apart by its tracked files, or by not ignoring a new one.
        """
        above = {parent for path in ignored for parent in disk.parents(path)}
        kinds: dict[str, Generated] = {}
        for folder in above:
            kind = self.kind_of_folder(folder, named_by_a_rule=True)
            if kind and folder not in tree.tracked_folders:
                kinds[folder] = kind
        ignored_probes = tree.ignores([f"{folder}/any-new-file" for folder in kinds])
        return {folder: kinds[folder] for folder in map(os.path.dirname, ignored_probes)}

    def _has_any_match(self, folder: str, patterns: list[str]) -> bool:
        return any(any((self.root / folder).glob(pattern)) for pattern in patterns)

    def _has(self, folder: str, name: str) -> bool:
        return os.path.isfile(f"{self.root}/{folder}/{name}")

    def _is_of_a_venv(self, path: str) -> bool:
        parent, name = os.path.split(path)
        return bool(parent and OF_A_VENV.match(name)) and self._has(parent, "pyvenv.cfg")

    def _is_extra(self, path: str) -> bool:
        return bool(self.extra and self._extra_pattern.match_file(path))

    @cached_property
    def _extra_pattern(self) -> "GitIgnoreSpec":
        return project_settings.patterns(self.extra)
