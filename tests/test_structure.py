"""Rules of docs/architecture.md that import-linter cannot state."""

import re
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "mcp_server"


def modules_with(pattern):
    found = (path for path in SOURCE.rglob("*.py") if re.search(pattern, path.read_text()))
    return {path.relative_to(SOURCE).as_posix() for path in found}


def test_only_vcs_runs_git():
    assert {name.partition("/")[0] for name in modules_with(r"""\bgit\(|[\[(]\s*"git",\s*"-""")} == {"vcs"}


def test_only_entry_points_read_the_environment():
    readers = {name for name in modules_with(r"os\.(environ|getenv)") if not name.startswith("cli/")}
    assert readers == {
        "catalog/opening.py",
        "activities/environments/driver.py",
        "activities/starting/python_startup/sitecustomize.py",
    }


def test_each_of_the_hosts_tables_has_one_writer():
    for table in ("sessions", "activities", "workspaces", "projects", "runs", "approvals", "operations"):
        writes = rf"""(UPDATE|INTO|DELETE FROM) {table}\b|\.(update|insert)\(\s*"{table}\""""
        assert len(modules_with(writes)) == 1, table
