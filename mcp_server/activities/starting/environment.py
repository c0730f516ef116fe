"""The environment that a command inherits: no model's key, and no path to another checkout's code.

Python's editable installs are redirected (see `python_startup/sitecustomize.py`). What cannot be is reported.
"""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from glob import glob
from pathlib import Path

from mcp_server.activities.starting import workspace_names
from mcp_server.base.repointing import Repointer
from mcp_server.base.secrets import is_secret_name
from mcp_server.host.host import Host
from mcp_server.host.records import workspaces
from mcp_server.host.records.workspaces import Workspace
from mcp_server.vcs.checkouts import linked_worktrees
from mcp_server.vcs.run import REDIRECTING

_STARTUP = str(Path(__file__).with_name("python_startup"))
_ISOLATED_PYTHON = re.compile(r"""python[\d.]*["']?(?: +-[a-zA-Z]+)*? +-[bBOsu]*[IE]""")
_MAY_RUN_NODE = re.compile(
    r"\b(?:node|node_modules|p?np[mx]|yarn|bunx?|tsx|tsc|jest|vitest|mocha|playwright|turbo|nx|make|just|task|(?:ba|z)?sh)\b"
    r"|(?:^|[;&|]\s*)[\w.]+/"  # A script of the project's.
)
_OF_THE_MACHINE = re.compile(
    r"MOORAGE_|XDG_|GIT_|SSH_|DIRENV_|(?:HOME|SHELL|TMPDIR|PATH|PYTHONPATH|OLDPWD|_)$"
)
"""Variables that say where the user's tools keep things, wherever that is."""
_SETS_PYTHONPATH = re.compile(r"\bPYTHONPATH=(?!\S*\$\{?PYTHONPATH)(\S*)")


def other_checkouts(host: Host, workspace: Workspace) -> list[Path]:
    roots = [workspaces.primary(host.db, workspace.project_id).root]
    if workspace.common_dir:
        roots += linked_worktrees(workspace.common_dir).values()
    return [root for root in roots if root != workspace.root]


def _is_linked(workspace: Workspace) -> bool:
    return workspace.git_dir != workspace.common_dir


def of_workspace(
    host: Host, inherited: dict[str, str], project_variables: Mapping[str, str], workspace: Workspace
) -> dict[str, str]:
    """The inherited variables and the project's, with none that leads to another checkout."""
    others = other_checkouts(host, workspace)
    cleaned = without_other_checkouts(inherited, workspace.root, others)
    return made_its_own(host, {**cleaned, **project_variables}, workspace, others)


def made_its_own(
    host: Host, inherited: dict[str, str], workspace: Workspace, others: list[Path]
) -> dict[str, str]:
    """With the workspace's own names, and with no variable that leads a worktree to another checkout's data.

    A shell with direnv has exported the `.env` of its own checkout, and a variable wins over the worktree's file.
    """
    environment = {**inherited, "MOORAGE_WORKSPACE": workspace_names.short_name(workspace.id)}
    if workspace.id == workspaces.primary(host.db, workspace.project_id).id:
        if "MOORAGE_WORKTREE" in inherited:
            # The caller is a worktree's command, and the name is that worktree's.
            environment.pop(workspace_names.COMPOSE_VARIABLE, None)
        return environment
    home = inherited.get("HOME", "")
    # In a repository of dotfiles, a path into the home folder is not meant as one into the checkout.
    projects_own = [root for root in others if not Path(home).is_relative_to(root)]
    repointer = Repointer(workspace.root, projects_own, home)
    for name, value in inherited.items():
        if not _OF_THE_MACHINE.match(name):
            environment[name] = repointer.text(value)
    environment[workspace_names.COMPOSE_VARIABLE] = workspace_names.compose_project(host.db, workspace.id)
    return environment


def with_python_redirected(environment: dict[str, str], workspace: Workspace) -> dict[str, str]:
    if not _is_linked(workspace):
        return environment
    entries = environment.get("PYTHONPATH", "").split(os.pathsep)
    rest = [entry for entry in entries if entry not in ("", _STARTUP)]
    return {
        **environment,
        "PYTHONPATH": os.pathsep.join([_STARTUP, *rest]),
        "MOORAGE_WORKTREE": str(workspace.root),
        "MOORAGE_REPOSITORY": os.path.realpath(workspace.common_dir or ""),
    }


def foreign_code_problem(
    host: Host, workspace: Workspace, command: str, environment: Mapping[str, str]
) -> str | None:
    """Why this command could run another checkout's code here, with the cure. Its success is then no pass."""
    if not _is_linked(workspace):
        return None
    root = workspace.root
    others = other_checkouts(host, workspace)
    return _node_problem(root, others, command) or _python_problem(root, others, command, environment)


def _node_problem(root: Path, others: list[Path], command: str) -> str | None:
    if not _MAY_RUN_NODE.search(command):
        return None
    for link in _linked_node_packages(root):
        if _source_elsewhere(link, root, others):
            return (
                f"{link} leads to {link.resolve()}, so Node would load another checkout's code. "
                "Give this worktree a node_modules of its own: run `npm install` or its like there, "
                "in a set-up command."
            )
    return None


def _python_problem(
    root: Path, others: list[Path], command: str, environment: Mapping[str, str]
) -> str | None:
    if _ISOLATED_PYTHON.search(command):
        named_folders = []
    elif assignment := _SETS_PYTHONPATH.search(command):
        without_quotes_or_pwd = re.sub(r"""["']|\$\{?PWD\}?/?""", "", assignment[1])
        named_folders = [Path(entry) for entry in without_quotes_or_pwd.split(":")]
    else:
        return None
    for folder in _editable_folders(root, command, environment):
        relative = _source_elsewhere(folder, root, others)
        # A command that names this worktree's copy of the folder imports that one first.
        if relative and relative not in named_folders:
            return (
                f"An editable install leads to {folder}, so Python would import another checkout's code. "
                "Moorage redirects it through PYTHONPATH, which this command replaces or ignores. Write "
                "PYTHONPATH=FOLDER:$PYTHONPATH and drop -I and -E, or install this worktree in its own environment."
            )
    return None


def _source_elsewhere(path: Path, root: Path, others: list[Path]) -> Path | None:
    """The path, relative to the other checkout whose source it is. A checkout may lie inside another."""
    real = Path(os.path.realpath(path))
    holders = [checkout for checkout in (root, *others) if real.is_relative_to(checkout)]
    innermost = max(holders, key=lambda checkout: len(checkout.parts), default=root)
    if innermost == root:
        return None
    relative = real.relative_to(innermost)
    if "node_modules" in relative.parts or "site-packages" in relative.parts:
        return None
    return relative


def _linked_node_packages(root: Path) -> Iterator[Path]:
    """The links that Node would follow from `root`. It looks in each parent's node_modules, the nearest first."""
    nearer_names: set[str] = set()
    for folder in (root, *root.parents):
        modules = folder / "node_modules"
        # Unlike Path.glob, this passes over a folder that a running installer has just removed.
        for name in (*glob("[!@]*", root_dir=modules), *glob("@*/*", root_dir=modules)):
            if name not in nearer_names and os.path.islink(modules / name):
                yield modules / name
            nearer_names.add(name)


def _editable_folders(root: Path, command: str, environment: Mapping[str, str]) -> Iterator[Path]:
    """The folders that editable installs import from, in the Python environments that the command may use."""
    programs = []
    for name in ("python", "python3", "pytest"):
        on_path = shutil.which(name, path=environment.get("PATH"))
        if on_path:
            programs.append(on_path)
    programs += re.findall(r"""[^\s"'=;&|(]*bin/[\w.]+""", command)
    programs.append(".venv/bin/python")
    for prefix in {(root / program).parent.parent for program in programs}:
        for text in _site_packages_files(prefix, "*.pth"):
            yield from (Path(line) for line in text.splitlines() if line.startswith("/"))
        for text in _site_packages_files(prefix, "*editable*.py"):
            yield from (Path(package).parent for package in re.findall(r"""["'](/[^"'\n]+)["']""", text))


def _site_packages_files(prefix: Path, pattern: str) -> Iterator[str]:
    for name in glob(f"lib/python*/site-packages/{pattern}", root_dir=prefix):
        with suppress(OSError):  # An installer may be replacing it.
            yield (prefix / name).read_text(errors="replace")


_CLIENTS_OWN = re.compile(
    r"CLAUDE(?!_CONFIG_DIR|_CODE_USE_)|MOORAGE_(?:SESSION|CLAUDE_PLUGIN)|(?:ANTHROPIC|OPENAI)_CUSTOM_HEADERS"
)
"""A client's channels to its own processes, and headers, which often hold a gateway's key."""
_MODEL_VENDORS = (
    *("ANTHROPIC_", "OPENAI_"),
    *("AWS_BEARER_TOKEN_BEDROCK", "AZURE_OPENAI_", "CODEX_", "COHERE_", "CURSOR_", "DASHSCOPE_", "DEEPSEEK_"),
    *("FIREWORKS_", "GEMINI_", "GOOGLE_API_KEY", "GROQ_", "MISTRAL_", "MOONSHOT_", "OPENROUTER_"),
    *("COPILOT_", "GOOGLE_GENERATIVE_AI_", "OPENCODE_"),
    *("PERPLEXITY_", "TOGETHER_", "XAI_", "ZHIPU"),
)
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT")
_DEFAULTS = {
    "PYTHONUNBUFFERED": "1",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "AWS_PAGER": "",
    "SYSTEMD_PAGER": "",
}
_NO_EDITOR = "sh -c 'echo This command opened an editor, and nobody can type in it. >&2; exit 1'"
_FAILING_EDITORS = {
    "GIT_EDITOR": _NO_EDITOR,
    "GIT_SEQUENCE_EDITOR": _NO_EDITOR,
    "EDITOR": "false",
    "VISUAL": "false",
}


def without_keys(
    inherited: Mapping[str, str], provider_keys: set[str], passed: Iterable[str]
) -> dict[str, str]:
    """No model key, no client's token, and nothing that points git at another checkout."""

    def is_withheld(name: str) -> bool:
        is_vendors_key = name.startswith(_MODEL_VENDORS) and is_secret_name(name)
        return (
            is_vendors_key or name in provider_keys or name in REDIRECTING or bool(_CLIENTS_OWN.match(name))
        )

    kept = {name: value for name, value in inherited.items() if name in passed or not is_withheld(name)}
    return _DEFAULTS | kept


def for_an_agents_program(project_variables: Mapping[str, str]) -> dict[str, str]:
    """A project's own model address or key must not become that of the program which does an agent's thinking."""
    programs_own = (*_MODEL_VENDORS, "CLAUDE")
    return {name: value for name, value in project_variables.items() if not name.startswith(programs_own)}


def without_prompts(inherited: Mapping[str, str]) -> dict[str, str]:
    """The variables that make an editor or a question fail at once, where there is no terminal to answer on."""
    # `true` and `:` are editors that ask nothing, so they stay.
    failing = {
        name: editor for name, editor in _FAILING_EDITORS.items() if inherited.get(name) not in ("true", ":")
    }
    return {
        **failing,
        "GIT_TERMINAL_PROMPT": "0",
        "DEBIAN_FRONTEND": "noninteractive",
        "COREPACK_ENABLE_DOWNLOAD_PROMPT": "0",
    }


def without_other_checkouts(environment: dict[str, str], root: Path, others: list[Path]) -> dict[str, str]:
    """Drop the search paths that lead into another checkout, so that a worktree runs its own code."""
    cleaned = dict(environment)
    if not others:
        return cleaned
    innermost_first = sorted((f"{checkout}/" for checkout in (root, *others)), key=len, reverse=True)

    def is_foreign(entry: str) -> bool:
        if not os.path.isabs(entry):
            return False
        real = f"{os.path.realpath(entry)}/"
        for checkout in innermost_first:
            if real.startswith(checkout):
                return checkout != f"{root}/"
        return False

    for name in _SEARCH_PATHS:
        if name not in cleaned:
            continue
        entries = [entry for entry in cleaned[name].split(os.pathsep) if not is_foreign(entry)]
        cleaned[name] = os.pathsep.join(entries)
        if not cleaned[name]:
            del cleaned[name]
    return cleaned
