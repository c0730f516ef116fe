"""The variables that ask each test runner for a report. Where asking could change a run, it is not asked."""

import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from mcp_server.vcs import searching

PYTESTS_FILE = "pytest/$TOX_ENV_NAME/pytest.xml"
"""Pytest expands the variable, if it is set. The file is alone in its folder, so that overwriting it shows."""
OLDEST_NODE = 20
FIRST_NODE_WITHOUT_TAP = 23

_REPORTERS = Path(__file__).with_name("reporters")
_WHAT_MAY_RUN = (".", ":!*.md", ":!*.rst", ":!*.txt", ":!.github/workflows", ":!.gitlab-ci.yml")
_PYTEST_SETTINGS = ("*pytest.ini", "*pytest.toml", "*pyproject.toml", "*setup.cfg", "*tox.ini")
_OWN_JUNIT = ("--junitxml", "--junit-xml")
_CHOOSES_A_NODE = re.compile(r"\b(?:nvm|fnm|volta|mise|asdf|nix|nix-shell)\b|\bnode@|\bPATH=|/node\b")


def of_pytest(root: Path, command: str, file: Path, inherited: Mapping[str, str]) -> dict[str, str]:
    """For a JUnit report in `file`. Moorage's plugin takes these options out again, where it is loaded."""
    own_options = inherited.get("PYTEST_ADDOPTS", "")
    if any(word in f"{command} {own_options}" for word in ("no:junitxml", *_OWN_JUNIT)):
        return {}
    if searching.words_found(root, _OWN_JUNIT, _PYTEST_SETTINGS):
        return {}
    if searching.words_found(root, ["no:junitxml"], _WHAT_MAY_RUN):
        return {}
    # In the default family `record_property` warns, which fails a test under `filterwarnings = error`.
    options = shlex.join([f"--junitxml={file}", "-o", "junit_family=xunit1"])
    return {"PYTEST_ADDOPTS": f"{own_options} {options}".strip(), "MOORAGE_PYTEST_OPTIONS": options}


def of_tox(root: Path, inherited: Mapping[str, str]) -> dict[str, str]:
    """Tox hands on only the variables that its settings name."""
    in_ini = searching.words_found(root, ["[testenv", "passenv"], ["tox.ini", "setup.cfg", "pyproject.toml"])
    if "[testenv" in in_ini:
        section = "testenv"
    elif searching.words_found(root, ["env_run_base"], ["tox.toml"]):
        section = "env_run_base"
    elif searching.words_found(root, ["env_run_base"], ["pyproject.toml"]):
        section = "tool.tox.env_run_base"
    else:
        return {}
    # Some versions take an addition under one spelling for a replacement of the other.
    key = "passenv" if "passenv" in in_ini else "pass_env"
    overrides = [inherited.get("TOX_OVERRIDE", ""), f"{section}.{key}+=PYTEST_ADDOPTS"]
    return {"TOX_OVERRIDE": ";".join(filter(None, overrides))}


def of_mocha() -> dict[str, str]:
    """A check names this reporter itself, as `moorage init` drafts it."""
    return {"MOORAGE_MOCHA_REPORTER": str(_REPORTERS / "mocha.cjs")}


def of_node(root: Path, command: str, inherited: Mapping[str, str]) -> dict[str, str]:
    own_options = inherited.get("NODE_OPTIONS", "")
    # Node refuses to start unless each of several reporters has a destination.
    if "--test-reporter" in f"{command} {own_options}" or _CHOOSES_A_NODE.search(command):
        return {}
    if searching.words_found(root, ["node:test", "--test-reporter"], _WHAT_MAY_RUN) != {"node:test"}:
        return {}
    version = _node_version(root, inherited)
    if version < OLDEST_NODE:
        return {}
    default = "tap" if version < FIRST_NODE_WITHOUT_TAP else "spec"
    lines = [line.strip() for line in (_REPORTERS / "node_test.mjs").read_text().splitlines()]
    source = " ".join(line for line in lines if not line.startswith("//"))
    options = [
        own_options,
        f"--test-reporter={default} --test-reporter-destination=stdout",
        f"--test-reporter=data:text/javascript,{quote(source, safe='=,:/')} --test-reporter-destination=stderr",
    ]
    return {"NODE_OPTIONS": " ".join(options).strip()}


def _node_version(root: Path, inherited: Mapping[str, str]) -> int:
    """Zero if it is unknown. A version manager's shim answers for the folder that it is asked in."""
    program = shutil.which("node", path=inherited.get("PATH"))
    if program is None:
        return 0
    try:
        answer = subprocess.run(
            [program, "--version"],
            cwd=root,
            env=inherited,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=10,
        )
    except (OSError, subprocess.TimeoutExpired):
        return 0
    version = re.match(rb"v(\d+)\.", answer.stdout)
    return int(version[1]) if version else 0
