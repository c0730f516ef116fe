"""Flakes. A run is *flaky* if its clean commit has both passed and failed: its command, or the test asked about.

That is a fact about a commit, so all the project's runs count, whatever a list's filters and page.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from mcp_server.activities import store
from mcp_server.activities.store import ActivityRow
from mcp_server.activities.test_results import Result
from mcp_server.base.database import Database
from mcp_server.host.records import workspaces


def by_command(db: Database, rows: Iterable[ActivityRow]) -> set[str]:
    """The ids of the flaky ones. The same name for another command, folder or environment is no repeat."""
    clean = [row for row in rows if _is_clean(row)]
    if not clean:
        return set()
    mixed = store.passed_and_failed(db, {row.head for row in clean if row.head}, {row.name for row in clean})
    if not mixed:
        return set()
    flaky = set()
    for row in clean:
        folder = row.cwd.removeprefix(str(workspaces.get(db, row.workspace_id).root))
        if (row.project_id, row.head, row.name, row.command_hash, row.environment, folder) in mixed:
            flaky.add(row.id)
    return flaky


def by_test(db: Database, results: Mapping[str, Result]) -> set[str]:
    """The ids of the flaky ones among the runs that gave one test these results."""
    ran = [activity_id for activity_id, result in results.items() if result != "skipped"]
    runs_by_commit = defaultdict(list)
    for row in filter(_is_clean, store.with_ids(db, ran)):
        runs_by_commit[row.project_id, row.head].append(row.id)
    flaky = set()
    for activity_ids in runs_by_commit.values():
        if len({results[activity_id] for activity_id in activity_ids}) > 1:
            flaky.update(activity_ids)
    return flaky


def _is_clean(row: ActivityRow) -> bool:
    return row.head is not None and row.dirty is not None and not row.dirty
