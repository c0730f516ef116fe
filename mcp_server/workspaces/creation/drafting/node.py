"""The set-up and the check of a folder with a `package.json`: npm, pnpm, Yarn or Bun."""

import re

from mcp_server.workspaces.creation.drafting import written
from mcp_server.workspaces.creation.drafting.project import Folder, Line, Recipe, table_at, value_at
from mcp_server.workspaces.creation.drafting.written import CiStep

MANIFEST = "package.json"
_BY_LOCK_FILE = {
    "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
    "bun.lock": "bun install --frozen-lockfile",
    "bun.lockb": "bun install --frozen-lockfile",
    "yarn.lock": "yarn install --frozen-lockfile",
    "package-lock.json": "npm ci",
    "npm-shrinkwrap.json": "npm ci",
}
_WITHOUT_A_LOCK_FILE = {
    # A lock file that these wrote would be an uncommitted change in every worktree.
    "npm": "npm install --no-package-lock",
    "pnpm": "pnpm install --no-lockfile",
    "yarn": "yarn install --no-lockfile",
    "bun": "bun install --no-save",
}
_IN_EVERY_WORKSPACE = {
    "npm": "npm run test --workspaces --if-present",
    "pnpm": "pnpm --recursive run test",
    "yarn": "yarn workspaces run test",
    "bun": "bun run --filter '*' test",
}
_TEST_SCRIPTS = ("test", "test:ci", "test:unit", "test:run", "tests", "unit")
_CALL_OF_A_SCRIPT = re.compile(r"\b(?:npm|pnpm|yarn|bun)(?: run(?:-script)?)? ([\w:.-]+)")


def scripts_of(folder: Folder) -> dict[str, str]:
    return {name: str(script) for name, script in table_at(folder.table(MANIFEST), "scripts").items()}


def _lock_file(folder: Folder) -> str | None:
    """A project that has changed its package manager may still have the old one's lock file."""
    present = list(filter(folder.has, _BY_LOCK_FILE))
    declared = _declared_manager(folder)
    for name in present:
        if declared in (None, _BY_LOCK_FILE[name].split()[0]):
            return name
    return None


def _declared_manager(folder: Folder) -> str | None:
    name = str(value_at(folder.table(MANIFEST), "packageManager")).partition("@")[0]
    return name if name in _WITHOUT_A_LOCK_FILE else None


def package_manager(folder: Folder) -> str:
    if lock_file := _lock_file(folder):
        return _BY_LOCK_FILE[lock_file].split()[0]
    if folder.has("pnpm-workspace.yaml"):
        return "pnpm"
    return _declared_manager(folder) or "npm"


def has_workspaces(folder: Folder) -> bool:
    return bool(
        folder.table(MANIFEST).get("workspaces") or folder.table("pnpm-workspace.yaml").get("packages")
    )


def _is_modern_yarn(folder: Folder) -> bool:
    return "\n__metadata:" in folder.text("yarn.lock")[:1000]


def recipe(folder: Folder, ci: list[CiStep]) -> Recipe:
    check = _check(folder, ci)
    if check:
        check = [*_build_before_the_tests(folder, ci), *check]
    return Recipe([_install(folder)], check)


def _install(folder: Folder) -> Line:
    lock_file = _lock_file(folder)
    if lock_file is None:
        return folder.line(_WITHOUT_A_LOCK_FILE[package_manager(folder)], MANIFEST)
    if lock_file == "yarn.lock" and _is_modern_yarn(folder):
        return folder.line("yarn install --immutable", lock_file)
    return folder.line(_BY_LOCK_FILE[lock_file], lock_file)


def all_that_it_runs(scripts: dict[str, str], name: str) -> str:
    """A script's text, with that of the scripts that run before it, after it and from it."""
    names = [name]
    texts = []
    for reached in names:
        own = [scripts[key] for key in (f"pre{reached}", reached, f"post{reached}") if key in scripts]
        texts += own
        # `run-s` and its like take scripts' names as plain words.
        words = re.findall(r"[\w:.-]+", " ".join(own))
        names += [
            word
            for word in dict.fromkeys(words)
            if word in scripts and word not in names and _calls(own, word)
        ]
    return "\n".join(texts)


def _calls(texts: list[str], name: str) -> bool:
    text = "\n".join(texts)
    return name in _CALL_OF_A_SCRIPT.findall(text) or bool(
        re.search(r"\b(?:run-[sp]|npm-run-all|concurrently)\b", text)
    )


def _scripts_run_by(ci: list[CiStep], scripts: dict[str, str]) -> list[tuple[str, CiStep]]:
    return [
        (name, step)
        for step in ci
        for name in _CALL_OF_A_SCRIPT.findall(step.line.command)
        if name in scripts
    ]


def _check(folder: Folder, ci: list[CiStep]) -> list[Line]:
    scripts = scripts_of(folder)
    program = package_manager(folder)
    of_ci = [name for name, _ in _scripts_run_by(ci, scripts) if "test" in name]
    for name in filter(scripts.__contains__, (*_TEST_SCRIPTS, *of_ci)):
        line = folder.line(f"{program} run {name}", MANIFEST)
        text = all_that_it_runs(scripts, name)
        # `npm init` writes a script that only says "no test specified". Watching ends under CI, unless it is asked for.
        if re.fullmatch(r"\s*(?:echo\b[^&;]*)?(?:&& *)?(?:exit \d|true)?\s*", scripts[name]) or re.search(
            r"--watch(?:All)?(?![\w=-])", text
        ):
            continue
        if not written.is_safe(folder.project, line, text):
            continue
        if re.search(r"\b(?:playwright|cypress)\b", text):
            folder.project.note(
                f"`{line.command}` of {line.source} needs a browser, which the set-up does not install."
            )
        return [line]
    return _check_of_workspaces(folder)


def _check_of_workspaces(folder: Folder) -> list[Line]:
    if not has_workspaces(folder):
        return []
    command = _IN_EVERY_WORKSPACE[package_manager(folder)]
    if _is_modern_yarn(folder):
        command = "yarn workspaces foreach --all run test"
    line = folder.line(command, MANIFEST)
    members = [name.removesuffix(f"/{MANIFEST}") for name in folder.names() if name.endswith(f"/{MANIFEST}")]
    texts = [
        all_that_it_runs(scripts_of(Folder(folder.project, folder.full(name))), "test")
        for name in members[:500]
    ]
    if any(texts) and written.is_safe(folder.project, line, "\n".join(texts)):
        return [line]
    return []


def _build_before_the_tests(folder: Folder, ci: list[CiStep]) -> list[Line]:
    """Tests may import what the build writes. CI shows whether they do."""
    scripts = scripts_of(folder)
    for name, step in _scripts_run_by(ci, scripts):
        if "test" in name:
            break
        line = Line(f"{package_manager(folder)} run {name}", step.line.source)
        if name == "build" and written.is_safe(folder.project, line, all_that_it_runs(scripts, name)):
            return [line]
    return []
