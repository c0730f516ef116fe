"""What a drafted check adds so that its runner writes a report. It adds nothing where Moorage has not asked."""

import re

from mcp_server.workspaces.creation.drafting.package_scripts import MANIFEST, scripts_of
from mcp_server.workspaces.creation.drafting.project import Folder

_ENDS_WITH_A_RUNNER = re.compile(
    r"(?:[^#|;]*&& *)?(?:cross-env +)?(?:\w+=\S* +)*(?:(?:nyc|c8) +)?(?P<runner>jest|vitest|mocha)"
    r"(?P<arguments>(?: +[^&|;<>#`$()\n]*)?)"
)
"""A package manager puts more arguments at a script's end."""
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
    """Go writes no file. Without `pipefail`, which `sh` may lack, the exit code would be that of `tee`."""
    return f"bash -o pipefail -c 'go test -v ./... | tee ${{MOORAGE_JUNIT:+{_file(folder, 'go', 'txt')}}}'"


def for_script(folder: Folder, name: str, package_manager: str) -> str:
    """What follows `npm run NAME`. It is empty unless that is known to be safe."""
    script = _ENDS_WITH_A_RUNNER.fullmatch(scripts_of(folder)[name].strip())
    if not script or package_manager not in _BEFORE_ARGUMENTS or _HAS_OWN_OUTPUT.search(script["arguments"]):
        return ""
    runner = script["runner"]
    if runner == "jest":
        flags = f"${{MOORAGE_JUNIT:+--json --outputFile={_file(folder, name, 'json')}}}"
    elif _has_own_reporter(folder, runner):
        return ""
    elif runner == "vitest":
        file = _file(folder, name, "xml")
        flags = f"${{MOORAGE_JUNIT:+--reporter=default --reporter=junit --outputFile.junit={file}}}"
    else:
        flags = '${MOORAGE_MOCHA_REPORTER:+--reporter="$MOORAGE_MOCHA_REPORTER"}'
    return _BEFORE_ARGUMENTS[package_manager] + flags


def _has_own_reporter(folder: Folder, runner: str) -> bool:
    """A reporter on the command line would take its place."""
    texts = [folder.text(name) for name in folder.names() if _SETTINGS[runner].fullmatch(name)]
    texts.append(str(folder.table(MANIFEST).get(runner, "")))
    # Vitest's `reporter`, with no s, is that of coverage.
    word = "reporters|outputFile" if runner == "vitest" else r"reporter|\bR\b"
    return any(re.search(word, text) for text in texts)
