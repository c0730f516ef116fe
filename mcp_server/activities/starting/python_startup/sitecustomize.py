"""Makes Python import a worktree's code where an editable install names another checkout of the repository.

Moorage puts this folder on PYTHONPATH, so Python runs this file at start-up, after it has read the `.pth` files.
In a check, it also gives pytest the plugin that writes the report.
It runs in the user's interpreter, from 3.8 on, and uses only the standard library.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # Importing `typing` would slow every start.
if TYPE_CHECKING:
    from typing import Any


def checkout_of(path: str) -> str | None:
    """The root of the repository's checkout that holds this real path, if one does."""
    while not os.path.exists(os.path.join(path, ".git")):
        if path == os.path.dirname(path):
            return None
        path = os.path.dirname(path)
    git_dir = git_dir_of(path)
    common = os.environ["MOORAGE_REPOSITORY"]
    if git_dir == common or os.path.dirname(git_dir) == os.path.join(common, "worktrees"):
        return path
    return None


def git_dir_of(root: str) -> str:
    """A linked worktree's `.git` is a file that names it."""
    marker = os.path.join(root, ".git")
    if not os.path.isfile(marker):
        return os.path.realpath(marker)
    with open(marker, "rb") as file:
        _, _, named = file.readline().partition(b"gitdir:")
    return os.path.realpath(os.path.join(root, os.fsdecode(named.strip())))


def redirected(path: str, root: str) -> str:
    """The same path in `root`, if it is source code in another checkout."""
    if not os.path.isabs(path) or "site-packages" in path or path.startswith(sys.base_prefix + "/lib"):
        return path
    real = os.path.realpath(path)
    other = checkout_of(real)
    if other in (None, root):
        return path
    return os.path.normpath(os.path.join(root, os.path.relpath(real, other)))


class RedirectedFinder:
    """Wraps the import hook of an editable install, such as setuptools writes for a flat layout."""

    def __init__(self, finder: Any, root: str) -> None:
        self.finder = finder
        self.root = root

    def __getattr__(self, name: str) -> Any:
        return getattr(self.finder, name)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        from importlib.util import spec_from_file_location

        spec = self.finder.find_spec(name, path, target)
        if spec is None or not spec.origin:
            return spec
        own = redirected(spec.origin, self.root)
        if own == spec.origin:
            return spec
        if not os.path.exists(own):
            raise ModuleNotFoundError(
                f"No module named {name!r} in {self.root}. An editable install offers {spec.origin}, which is "
                "another checkout's. If it is a built file, install this worktree in an environment of its own.",
                name=name,
            )
        folders = spec.submodule_search_locations
        if folders:
            folders = [redirected(folder, self.root) for folder in folders]
        return spec_from_file_location(name, own, submodule_search_locations=folders)


def redirect_imports() -> None:
    # A command that changes to another checkout means that one's code.
    root = checkout_of(os.getcwd()) or os.environ["MOORAGE_WORKTREE"]
    asked_for = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    sys.path[:] = [entry if entry in asked_for else redirected(entry, root) for entry in sys.path]
    for place, finder in enumerate(sys.meta_path):
        if "editable" in getattr(finder, "__module__", ""):
            sys.meta_path[place] = RedirectedFinder(finder, root)
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):  # setuptools keeps namespace packages in tables.
            for folders in getattr(module, "NAMESPACES", {}).values():
                folders[:] = [redirected(folder, root) for folder in folders]
            for package, folder in getattr(module, "MAPPING", {}).items():
                module.MAPPING[package] = redirected(folder, root)


class PytestWatcher:
    """An import hook that finds nothing. Once pytest is being imported, it adds our plugin to pytest's own.

    PYTEST_PLUGINS would not do: it also reaches a pytest that cannot import the plugin, and that one fails.
    """

    has_added = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        config: Any = sys.modules.get("_pytest.config")
        if self.has_added or not hasattr(config, "Config") or not hasattr(config, "default_plugins"):
            return
        self.has_added = True
        from importlib.util import module_from_spec, spec_from_file_location

        file = os.path.join(os.path.dirname(__file__), "moorage_pytest.py")
        spec: Any = spec_from_file_location("moorage_pytest", file)
        sys.modules[spec.name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])
        config.default_plugins = (*config.default_plugins, spec.name)
        # These options are for a pytest that this file does not reach.
        ours = os.environ.get("MOORAGE_PYTEST_OPTIONS", "")
        if ours and "PYTEST_ADDOPTS" in os.environ:
            os.environ["PYTEST_ADDOPTS"] = os.environ["PYTEST_ADDOPTS"].replace(ours, "").strip()


def run_hidden_sitecustomize() -> None:
    """Python imports one `sitecustomize`, and this one stands in front of the user's or the system's."""
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


if __name__ == "sitecustomize":
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    try:
        if "MOORAGE_WORKTREE" in os.environ:
            redirect_imports()
        if "MOORAGE_REPORT_ROOT" in os.environ:
            sys.meta_path.insert(0, PytestWatcher())
    finally:
        run_hidden_sitecustomize()
