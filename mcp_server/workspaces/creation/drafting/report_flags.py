"""What a drafted check adds so that its runner writes a report. It adds nothing where Moorage has not asked."""

import re

from mcp_server.workspaces.creation.drafting.package_scripts import (
    CALL_OF_A_SCRIPT,
    MANIFEST,
    all_that_it_runs,
    names_that_it_runs,
    scripts_of,
)
from mcp_server.workspaces.creation.drafting.project import Folder

_ENDS_WITH_A_RUNNER = re.compile(
    r"(?:[^#|;]*&& *)?(?:cross-env +)?(?:\w+=\S* +)*(?:(?:nyc|c8) +)?(?P<runner>jest|vitest|mocha)"
    r"(?P<arguments>(?: +[^&|;<>#`$()\n]*)?)"
)
"""A package manager puts more arguments at a script's end."""
_RUNNER = re.compile(r"(?<![\w:.-])(jest|vitest|mocha)(?![\w:./-])")
_HAS_OWN_OUTPUT = re.compile(r"--reporter|--json|--output-?[fF]ile|--config|--opts| -[Rc]| --(?: |$)")
_SETTINGS = {
    "vitest": re.compile(r"vite(?:st)?\.(?:config|workspace)\.\w+"),
    "mocha": re.compile(r"\.mocharc\.\w+|test/mocha\.opts"),
}
_BEFORE_ARGUMENTS = {"npm": " -- ", "pnpm": " ", "yarn": " "}
"""Pnpm would hand `--` on, and the runner would take what follows for files."""


def _file(folder: Folder, name: str, suffix: str) -> str:
    """Each part and script has its own."""
    stem = re.sub(r"[^A-Za-z0-9]+", "-", f"{name} {folder.path}").strip("-")
    return f'"$MOORAGE_JUNIT/{stem}.{suffix}"'


def go_test(folder: Folder) -> str:
    """Go writes no file. Without `pipefail`, which `sh` may lack, the exit code would be that of `tee`.

    The compiler's errors go to standard error.
    """
    return (
        f"bash -o pipefail -c 'go test -v ./... 2>&1 | tee ${{MOORAGE_JUNIT:+{_file(folder, 'go', 'txt')}}}'"
    )


def for_script(folder: Folder, name: str, package_manager: str) -> str:
    """What follows `npm run NAME`. It is empty unless that is known to be safe."""
    script = _ENDS_WITH_A_RUNNER.fullmatch(scripts_of(folder)[name].strip())
    if not script or package_manager not in _BEFORE_ARGUMENTS or _HAS_OWN_OUTPUT.search(script["arguments"]):
        return ""
    runner = script["runner"]
    if runner != "jest" and _has_own_reporter(folder, runner):
        return ""
    return _BEFORE_ARGUMENTS[package_manager] + _flags(folder, name, runner)


def note_no_report(folder: Folder, name: str) -> None:
    """For a script that got no flags. It says nothing of a runner that needs none, or that it does not know."""
    scripts = scripts_of(folder)
    if "MOORAGE_" in all_that_it_runs(scripts, name):
        return
    for holder in names_that_it_runs(scripts, name):
        runner = _RUNNER.search(_without_calls(scripts, holder))
        if runner:
            flags = _flags(folder, name, runner[1]).replace('"', '\\"')  # They go into a string of JSON.
            folder.project.note(
                f"No report was drafted for `{name}` of {folder.full(MANIFEST)}, "
                "so a landing may not name the tests that fail. "
                f"For one, add `{flags}` to the `{runner[1]}` command in the script `{holder}`."
            )
            return


def _without_calls(scripts: dict[str, str], name: str) -> str:
    """A script's text without its calls of other scripts, one of which may be named after a runner."""
    return CALL_OF_A_SCRIPT.sub(lambda call: "" if call[1] in scripts else call[0], scripts[name])


def _flags(folder: Folder, name: str, runner: str) -> str:
    if runner == "jest":
        return f"${{MOORAGE_JUNIT:+--json --outputFile={_file(folder, name, 'json')}}}"
    if runner == "vitest":
        file = _file(folder, name, "xml")
        return f"${{MOORAGE_JUNIT:+--reporter=default --reporter=junit --outputFile.junit={file}}}"
    return '${MOORAGE_MOCHA_REPORTER:+--reporter="$MOORAGE_MOCHA_REPORTER"}'


def _has_own_reporter(folder: Folder, runner: str) -> bool:
    """A reporter on the command line would take its place."""
    texts = [folder.text(name) for name in folder.names() if _SETTINGS[runner].fullmatch(name)]
    texts.append(str(folder.table(MANIFEST).get(runner, "")))
    # Vitest's `reporter`, with no s, is that of coverage.
    word = "reporters|outputFile" if runner == "vitest" else r"reporter|\bR\b"
    return any(re.search(word, text) for text in texts)
