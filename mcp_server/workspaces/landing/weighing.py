"""From a candidate's run to its verdict: comparing it with the target's, and finding whose failure it is."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from mcp_server.activities.test_results import FAILURES_SHOWN
from mcp_server.base.errors import MoorageError
from mcp_server.vcs import objects
from mcp_server.workspaces import landing_records, test_files
from mcp_server.workspaces.checking import causes, evidence
from mcp_server.workspaces.checking.evidence import Checked, Comparison
from mcp_server.workspaces.checking.judge import Judge, Judged
from mcp_server.workspaces.checking.records import CheckRun
from mcp_server.workspaces.checking.run import Interrupted
from mcp_server.workspaces.checking.steps import Failure
from mcp_server.workspaces.landing import candidates
from mcp_server.workspaces.landing_records import Landing
from mcp_server.workspaces.verdict import IDS_SHOWN, Cause, CausedFailure, ComparedTests, Verdict


class Weighed(NamedTuple):
    verdict: Verdict
    facts: frozenset[str] = frozenset()
    """Digests of what its concerns are about."""
    may_hide_a_concern: bool = False
    """Of a batch: one of its branches may have weakened what another brings, which the target never had."""


@dataclass(frozen=True)
class Weighing:
    judge: Judge
    """The one that judges the target. Only a loop's landing has other settings for its candidate."""
    judged: Judged
    target_name: str
    tip: str
    is_fresh: bool

    @property
    def _run(self) -> CheckRun:
        return self.judged.run

    def of_a_pass(self, commits: list[str]) -> Weighed:
        """`commits` are those of the batch's landings, in order."""
        baseline = self._baseline_for_a_pass()
        comparison = self._compare(baseline)
        if baseline and self._may_mislead_by_its_variables(baseline, comparison):
            baseline = self._baseline(afresh=True)
            comparison = self._compare(baseline)
        concerns = list(comparison.concerns)
        facts = set(comparison.facts)
        if baseline and baseline.failure and (not baseline.failure.is_verdict or self._is_blind(baseline)):
            concerns.append(
                f"Its tests could not be compared with those of {self.target_name}: there, {baseline.failure.what}."
            )
            facts.add("no baseline")
        ignored_failures = {}  # A check may exit 0 though its report has failures.
        if self._run.failed_tests:
            seen = self._seen_beside(baseline)
            ignored_failures = {test: causes.of_test(test, seen) for test in self._run.failed_tests}
        verdict = self._verdict(comparison, ignored_failures)
        verdict.concerns = concerns or None
        is_doubtful = len(commits) > 1 and self._may_hide_a_concern(commits, baseline)
        return Weighed(verdict, frozenset(map(_digest, facts)), is_doubtful)

    def _is_blind(self, baseline: CheckRun) -> bool:
        """Whether it never came to its tests' end, as in an outage, while the candidate has a report to compare."""
        if baseline.failure is None or baseline.report_id or self._run.report_id is None:
            return False
        return not baseline.failure.is_the_checks

    def _may_mislead_by_its_variables(self, baseline: CheckRun, comparison: Comparison) -> bool:
        """Another caller's variables may have chosen other tests. A test that both skip may hide a new mark."""
        workers = self.judge.conditions().variables
        if baseline.variables in (None, workers) or self._run.variables not in (None, workers):
            return False
        if comparison.removed or comparison.newly_skipped:
            return True
        skipped = "\n".join(self._run.report.with_result("skipped")) if self._run.report else ""
        if not skipped:
            return False
        changed = objects.changes(self.judge.primary.root, self.tip, self._run.commit)
        return any(path in skipped for path in changed if test_files.is_test(path))

    def _may_hide_a_concern(self, commits: list[str], baseline: CheckRun | None) -> bool:
        if self._run.report:
            on_target = baseline.report.results if baseline and baseline.report else {}
            if any(test not in on_target for test in self._run.report.with_result("skipped")):
                return True
        steps = pairwise([self.tip, *commits])
        return any(
            self._comparison(Checked(onto, None), Checked(commit, True)).facts for onto, commit in steps
        )

    def _comparison(self, target: Checked, candidate: Checked) -> Comparison:
        judge = self.judge
        hide = judge.host.secrets(judge.primary).hide
        return evidence.compare(judge.primary.root, judge.settings.check, target, candidate, hide)

    def of_a_failure(self, landing: Landing, try_alone: Callable[[], None]) -> Verdict:
        """`try_alone` checks the branch without those that were ahead of it in its batch, if any were."""
        seen = self._observations()
        by_test = {test: causes.of_test(test, seen) for test in self._run.failed_tests}
        cause = causes.of_landing(by_test.values(), seen)
        landed_since = None
        if cause == "branch":
            cause, landed_since = self._alone_or_together(landing, try_alone)
            by_test = {test: cause if own == "branch" else own for test, own in by_test.items()}
        verdict = self._verdict(self._compare(seen.target), by_test)
        verdict.cause = cause
        verdict.with_ = landed_since
        return verdict

    def _observations(self) -> causes.Observations:
        target: CheckRun | None = None
        if self._run.commit == self.tip:
            target = self._run
        elif self.judge.settings.check:
            target = self._baseline(afresh=self.is_fresh or self._may_differ_by_variables())
        return self._seen_beside(target)

    def _seen_beside(self, target: CheckRun | None) -> causes.Observations:
        records = self.judge.records
        has_passed = records.has_passed(self._run.commit, self.judge.conditions())
        if target and target.failure and not target.failure.is_verdict:
            target = None
        return causes.Observations(
            self._run,
            target,
            has_passed,
            flaky_here=records.flaky_tests(self._run.commit),
            flaky_anywhere=records.flaky_tests(),
        )

    def _may_differ_by_variables(self) -> bool:
        """Whether the baseline had another caller's variables, and those that failed have never passed."""
        judge = self.judge
        under = judge.conditions()
        baseline = judge.records.latest_of_tree(objects.tree_of(judge.primary.root, self.tip), under)
        if baseline is None or baseline.variables == under.variables:
            return False
        failed_with = baseline.variables if baseline.failure else under.variables
        return not judge.records.has_passed_with(under.settings, failed_with or "")

    def _alone_or_together(
        self, landing: Landing, try_alone: Callable[[], None]
    ) -> tuple[Cause, list[str] | None]:
        passed_on = self._last_passed_on(landing)
        if passed_on is None:
            try_alone()
            passed_on = self._last_passed_on(landing)
        if passed_on is None:
            return "branch", None
        since = objects.commit_ids(self.judge.primary.root, [self.tip], [passed_on])
        if not since:  # The same files have passed as another commit, or the target has been taken back.
            return "unknown", None
        landings = landing_records.that_made(self.judge.host.db, landing.project_id, since)
        landings = [other for other in landings if not landing_records.adds_nothing(other)]
        branches = list(dict.fromkeys(other.branch for other in landings))[-20:]
        starts = {passed_on, *(other.commit_id for other in landings)}
        was_only_landed_on = self.tip in starts and all(other.onto in starts for other in landings)
        if not was_only_landed_on:
            branches.append(self.target_name)
        return "together", branches

    def _last_passed_on(self, landing: Landing) -> str | None:
        """The commit of the target on top of which the branch, as it is, last passed."""
        under = self.judge.conditions()
        for commit, onto in candidates.earlier(self.judge.host.db, landing):
            if self.judge.records.has_passed_for_anyone(commit, under.settings):
                return onto
        return None

    def _baseline_for_a_pass(self) -> CheckRun | None:
        """None if there is nothing to compare."""
        judge = self.judge
        root = judge.primary.root
        tree = objects.tree_of(root, self.tip)
        if tree == objects.tree_of(root, self._run.commit):
            return self._run
        if not judge.settings.check:
            return None
        under = judge.conditions(self._run.variables)
        if passed := judge.records.latest_pass_of_tree(tree, under):
            return passed
        may_have_a_report = (
            self._run.report_id or self._run.why_no_report or judge.records.has_had_a_report(under)
        )
        if not may_have_a_report and not self._has_signs_of_a_report():
            return None
        recorded = judge.records.latest_of_tree(tree, under)
        return self._baseline(afresh=self.is_fresh or (recorded is not None and self._is_blind(recorded)))

    def _has_signs_of_a_report(self) -> bool:
        settings = self.judge.settings
        if settings.land.junit or "MOORAGE_JUNIT" in settings.check:
            return True
        root = self.judge.primary.root
        if test_files.sign_of_tests(root, self.tip):
            return True
        return bool(objects.files_holding(root, self.tip, [b"MOORAGE_JUNIT"]))

    def _baseline(self, *, afresh: bool) -> CheckRun:
        def announce(step: str, _: str, activity_id: str) -> None:
            self.judge.say(
                f"The {step} of {self.target_name} alone, to compare: `moorage logs {activity_id}`"
            )

        newer_than = self._run.ended_at if afresh else ""
        try:
            return self.judge.baseline(self.tip, announce, newer_than=newer_than)
        except MoorageError as error:  # The branch may be what mends it.
            if self.judge.stopping.is_set():
                raise Interrupted from None
            failure = Failure(error.message.rstrip("."), is_verdict=False)
            return CheckRun(self.judge.host.db, self.tip, failure)

    def _compare(self, baseline: CheckRun | None) -> Comparison:
        target = Checked(self.tip, None)
        if baseline and (baseline.failure is None or baseline.failure.is_verdict):
            target = _checked(baseline)._replace(commit=self.tip)
        comparison = self._comparison(target, _checked(self._run))
        if self._run.failure:
            return replace(comparison, concerns=[], facts=frozenset())
        return comparison

    def _verdict(self, comparison: Comparison, by_test: dict[str, Cause]) -> Verdict:
        verdict = Verdict(reused=self.judged.is_reused or None, report_problem=self._run.why_no_report)
        report = self._run.report
        if report is None:
            return verdict
        # Those that an agent can mend come first, however many the target has.
        failed = sorted(
            report.with_result("failed"), key=lambda test: by_test.get(test) in ("target", "flaky")
        )
        counts = report.summary()
        verdict.tests = ComparedTests(
            passed=counts.passed,
            failed=counts.failed,
            skipped=counts.skipped,
            added=comparison.added,
            removed=comparison.removed[:IDS_SHOWN],
            newly_skipped=comparison.newly_skipped[:IDS_SHOWN],
            failures=[
                CausedFailure(id=test, message=report.message_of(test), cause=by_test.get(test, "unknown"))
                for test in failed[:FAILURES_SHOWN]
            ],
        )
        return verdict


def _checked(run: CheckRun) -> Checked:
    return Checked(run.commit, run.failure is None, run.report, run.why_no_report)


def _digest(fact: str) -> str:
    return hashlib.sha256(fact.encode(errors="replace")).hexdigest()[:24]
