"""The record of each run of a project's check, and of the tests that those runs have shown to be flaky."""

import json
from dataclasses import dataclass, field
from functools import cached_property

from mcp_server.activities import test_results
from mcp_server.activities.test_results import Report
from mcp_server.base import clock
from mcp_server.base.database import Database, Row
from mcp_server.workspaces.checking.conditions import Conditions
from mcp_server.workspaces.checking.steps import Failure

REUSED_FOR_SECONDS = 3600


@dataclass(frozen=True)
class CheckRun:
    db: Database = field(repr=False)
    commit: str
    failure: Failure | None
    report_id: str | None = None
    """The activity whose report has its tests."""
    why_no_report: str | None = None
    ended_at: str = field(default_factory=clock.now)
    variables: str | None = None
    """Their digest, once it is on record."""

    @cached_property
    def report(self) -> Report | None:
        if self.report_id is None:
            return None
        return test_results.load(self.db, self.report_id)

    def having(self, report: Report) -> "CheckRun":
        """With the report as it was just read, which has every failure's message."""
        vars(self)["report"] = report
        return self

    @property
    def failed_tests(self) -> list[str]:
        if self.report is None:
            return []
        return self.report.with_result("failed")

    @property
    def has_lost_its_report(self) -> bool:
        """Old reports are pruned."""
        return self.report_id is not None and self.report is None


@dataclass(frozen=True)
class Records:
    """Those of one project."""

    db: Database
    project_id: str

    def add(self, run: CheckRun, tree: str, conditions: Conditions, *, counts: bool) -> None:
        flakes = self._flakes_shown_by(run, conditions) if counts else set()
        with self.db.transaction():
            for test in flakes:
                sql = "INSERT OR IGNORE INTO flaky_tests VALUES (?, ?, ?)"
                self.db.run(sql, (self.project_id, test, run.commit))
            self.db.insert(
                "check_runs",
                project_id=self.project_id,
                commit_id=run.commit,
                tree=tree,
                **conditions._asdict(),
                failure=run.failure.what if run.failure else None,
                paths=json.dumps(run.failure.paths) if run.failure else None,
                report_id=run.report_id,
                why_no_report=run.why_no_report,
                counts=counts,
                ended_at=run.ended_at,
            )

    def _flakes_shown_by(self, run: CheckRun, conditions: Conditions) -> set[str]:
        earlier_runs = self.of_commit(run.commit, conditions)
        if not earlier_runs or run.report is None:
            return set()
        flakes: set[str] = set()
        for earlier in earlier_runs[:5]:
            if earlier.report:
                flakes |= set(earlier.failed_tests).intersection(run.report.with_result("passed"))
                flakes |= set(run.failed_tests).intersection(earlier.report.with_result("passed"))
        return flakes

    def _select(self, where: str, *parameters: object) -> list[CheckRun]:
        """Newest first."""
        sql = f"SELECT * FROM check_runs WHERE +project_id = ? AND {where} ORDER BY rowid DESC LIMIT 50"
        return [self._run(row) for row in self.db.all(sql, (self.project_id, *parameters))]

    def _run(self, row: Row) -> CheckRun:
        failure = None
        if row["failure"]:
            failure = Failure(row["failure"], json.loads(row["paths"]))
        copied = {name: row[name] for name in ("report_id", "why_no_report", "ended_at", "variables")}
        return CheckRun(self.db, row["commit_id"], failure, **copied)

    def of_commit(self, commit: str, conditions: Conditions) -> list[CheckRun]:
        where = "counts AND commit_id = ? AND settings = ? AND files = ? AND variables = ?"
        return self._select(where, commit, *conditions)

    def has_passed(self, commit: str, conditions: Conditions) -> bool:
        return any(run.failure is None for run in self.of_commit(commit, conditions))

    def has_passed_for_anyone(self, commit: str, settings: str) -> bool:
        return bool(
            self._select("counts AND commit_id = ? AND settings = ? AND failure IS NULL", commit, settings)
        )

    def reusable(self, commit: str, tree: str, conditions: Conditions) -> CheckRun | None:
        """A recent pass of this very commit under these conditions, unless its files have failed since."""
        last_failure = (
            "SELECT coalesce(max(rowid), 0) FROM check_runs WHERE tree = ? AND counts AND failure NOT NULL"
        )
        alike = "commit_id = ? AND settings = ? AND files = ? AND variables = ?"
        passes = self._select(
            f"counts AND {alike} AND failure IS NULL AND rowid > ({last_failure})", commit, *conditions, tree
        )
        for run in passes[:1]:
            if 0 <= clock.seconds_since(run.ended_at) < REUSED_FOR_SECONDS and not run.has_lost_its_report:
                return run
        return None

    def latest_of_tree(self, tree: str, conditions: Conditions) -> CheckRun | None:
        """However old it is."""
        where = "counts AND tree = ? AND settings = ? AND files = ?"
        for run in self._select(where, tree, conditions.settings, conditions.files)[:1]:
            if not run.has_lost_its_report:
                return run
        return None

    def latest_pass_of_tree(self, tree: str, conditions: Conditions) -> CheckRun | None:
        """With whichever copied files, and by preference with the same variables."""
        passes = self._select(
            "counts AND tree = ? AND settings = ? AND failure IS NULL", tree, conditions.settings
        )
        best = min(passes, key=lambda run: run.variables != conditions.variables, default=None)
        if best is None or best.has_lost_its_report:
            return None
        return best

    def latest_failure_of_tree(self, tree: str) -> CheckRun | None:
        return next(iter(self._select("counts AND tree = ? AND failure NOT NULL", tree)), None)

    def was_swayed_in_company(self, tree: str, conditions: Conditions) -> bool:
        return bool(self._select("NOT counts AND tree = ? AND settings = ?", tree, conditions.settings))

    def has_passed_with(self, settings: str, variables: str) -> bool:
        return bool(self._select("settings = ? AND variables = ? AND failure IS NULL", settings, variables))

    def has_had_a_report(self, conditions: Conditions) -> bool:
        return bool(self._select("settings = ? AND report_id NOT NULL", conditions.settings))

    def flaky_tests(self, commit: str | None = None) -> set[str]:
        """Those that have both passed and failed on this commit, or on any."""
        sql = "SELECT test FROM flaky_tests WHERE project_id = ? AND commit_id = coalesce(?, commit_id)"
        return {row["test"] for row in self.db.all(sql, (self.project_id, commit))}
