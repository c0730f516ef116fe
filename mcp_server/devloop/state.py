"""loop.json: what the host must remember between calls, beyond the documents."""

from typing import Literal

from pydantic import Field

from mcp_server.agents.conversation.records import RunnerName
from mcp_server.devloop.models import CaseFailure, Counts, Failure, Record, Role
from mcp_server.workspaces.checking import steps as checking

FORMAT = 3
"""Each format only adds fields, so an older loop reads as it is, and gets this number when it next changes."""

EscalationKind = Literal[
    "prd_conflict",
    "retry_budget",
    "l2_budget",
    "token_budget",
    "spec_ambiguous",
    "low_confidence",
    "repeated_flake",
    "setup_failed",
    "host_failed",
    "paused",
]
JobKind = Literal[
    "repository-setup", "setup", "test", "regression", "check", "serve", "cases", "acceptance", "probes"
]


class Commands(Record):
    test: str
    serve: str | None = None
    setup: str | None = None
    regression: str | None = None
    acceptance: str | None = None


class StartedService(Record):
    name: str
    activity_id: str
    once: bool | None = None
    was_running: bool = False
    """Somebody else had started it, so the loop does not stop it."""


class Job(Record):
    """One command of the host's. It is stored before it starts, and `id` is its operationId."""

    id: str
    kind: JobKind
    command: str
    timeout: float
    env: dict[str, str] = Field(default_factory=dict)
    unit_id: str | None = None
    activity_id: str | None = None
    started_at: str
    environment: str | None = None
    """Where it runs, if not where the loop's commands do."""
    needs: list[str] = Field(default_factory=list)
    """The project's services that are up while it runs."""
    services: list[StartedService] = Field(default_factory=list)
    """Those, and all that they need, once they have been started."""
    altered_by_services: list[str] = Field(default_factory=list)
    """The committed files that had changed by the time that its command began, as a migration's dump does."""
    service_problem: str | None = None
    """Why its command was never started."""


class Checkout(Record):
    """A worktree, and what the host has accepted in it. Its branch and its files prove nothing."""

    branch: str
    head: str
    tree: str
    """The files to commit: `head`'s, or those of a merge that is not resolved yet."""
    seal: str
    """`tree`, with the ignored files that could sway a test run."""
    creation: str
    """The operationId that makes the worktree."""
    workspace_id: str | None = None
    root: str | None = None
    stage: Literal["new", "behind", "bare", "ready", "kept"] = "new"
    """`behind` lacks the loop's newest commits, `bare` lacks its set-up, `kept` could not be cleaned up."""
    was_set_up: bool = False
    set_up_tree: str | None = None
    """The files on which the project's own set-up ran, when the worktree was made."""
    unwritten: bool = False
    """The files have yet to be made to match `tree`."""
    littered: bool = False
    """A command of the host's has run here, and what it left is not anybody's work."""
    trusted: bool = False
    """It was in a person's hands, so whatever it now holds is taken as it is."""
    check_version: str | None = None
    """That of a cleanup that has begun, which after a crash must be repeated as it was."""
    hidden: list[str] = Field(default_factory=list)
    """The unit's own files, while `tree` lacks what its coder did to them. `head` still has it."""
    merging: str | None = None
    conflicts: list[str] = Field(default_factory=list)
    author: Role | None = None
    """The role that may have left changes here."""
    job: Job | None = None
    mishaps: dict[str, int] = Field(default_factory=dict)

    def tally(self, mishap: str) -> int:
        """Count it, and give how often it has happened at this head."""
        self.mishaps = {key: count for key, count in self.mishaps.items() if key.startswith(self.head)}
        key = f"{self.head} {mishap}"
        self.mishaps[key] = self.mishaps.get(key, 0) + 1
        return self.mishaps[key]


class Attempt(Record):
    """An L1 run that is under way."""

    run_id: str
    counts: Counts | None = None
    """Set once the unit's own tests have run."""
    failures: list[Failure] = Field(default_factory=list)
    duration_ms: int = 0
    on_trial: bool = False
    """It has passed, and its tests are being tried without the unit's code."""


class Work(Record):
    """A unit's progress."""

    acceptance_hash: str
    needs: list[Role]
    """The steps that must come before its next test run."""
    written_by: list[Role] = Field(default_factory=list)
    reason: str | None = None
    """Why it came back, for the next brief."""
    advice: str | None = None
    """A person's, for every brief until the unit passes."""
    why_pending: str | None = None
    code: list[str] = Field(default_factory=list)
    """The files that its coders have changed."""
    before_code: str | None = None
    """The commit that its first coder began from."""
    proves_nothing: bool | None = None
    """Whether its tests pass without its code. None until the present tests have been tried."""
    needs_code_to_load: bool = False
    """In that trial no test came as far as failing by itself, which is no proof either way."""
    lines_without_a_test: list[str] = Field(default_factory=list)
    """Its acceptance lines that are marked as needing none."""
    attempts: int = 0
    passed_hash: str | None = None
    checkout: Checkout | None = None
    attempt: Attempt | None = None

    def credit(self, role: Role) -> None:
        self.written_by = sorted({*self.written_by, role})


class Finding(Record):
    """What the host found at L2 that no case asked for."""

    key: str
    """The same from run to run."""
    is_certain: bool
    problem: str
    evidence: list[str]
    needs: list[str] = Field(default_factory=list)
    """What later probes must have covered, to show that it has gone."""
    gaps: list[str] = Field(default_factory=list)
    """The parts of that which even the probes that found it could not ask."""
    dismissed_by: Literal["bug-triager", "human"] | None = None
    reason: str | None = None


class Figures(Record):
    """How much an L2 run has tried."""

    tests: int = 0
    cases: int = 0
    probes: int = 0
    not_probed: list[str] = Field(default_factory=list)


class Round(Record):
    """An L2 run, and then its remedy."""

    run_id: str
    started_at: str
    stage: Literal["tests", "serve", "acceptance", "probes", "stopping", "triage", "wiring", "escalated"] = (
        "tests"
    )
    suites: list[str]
    """The units whose tests have yet to be rerun. The empty name is the regression command, and `:check`
    the project's check."""
    service: Job | None = None
    started: bool = False
    failures: list[CaseFailure] = Field(default_factory=list)
    figures: Figures | None = None
    """None in a run that an earlier release began."""
    is_free: bool = False
    """It has only likely findings, so it costs a round and files bugs only if the triage upholds one."""


class Step(Record):
    id: str
    role: Role
    unit_id: str | None = None
    holder: str | None = None
    """A session. A step without one is offered again."""
    hosted: bool = False
    paused: bool = False
    resume_token: str | None = None
    """The hosted agent's session, whose transcript it goes on from."""
    began: float = 0
    """When it was first taken, as a file's time."""
    prd_rev: int = 0
    feedback_seen: int = 0

    @property
    def name(self) -> str:
        return f"{self.role}-{self.unit_id}" if self.unit_id else self.role


class Escalation(Record):
    id: str
    kind: EscalationKind
    reason: str
    unit_id: str | None = None
    raised_at: str


class Revisions(Record):
    prd: int = 0
    sdd: int = 0
    units: int = 0
    spec: int = 0


class State(Record):
    format: int = FORMAT
    project_id: str
    """The repository's project, whose sessions see this loop."""
    session_id: str
    client_name: str | None = None
    base: str
    commands: Commands
    check: checking.Step | None = None
    """The project's check, which a loop must not break."""
    check_at_start: Literal["passed", "altered files", "failed"] | None = None
    check_retried_for: str | None = None
    """The loop's commit before whose L2 a check that failed at the start was last tried there again."""
    project_setup: str = ""
    """The `setup` of `.moorage.toml`, when the loop last looked."""
    test_services: list[str] = Field(default_factory=list)
    """Those that are up while any of its tests run."""
    project_service: str | None = None
    """The service of `.moorage.toml` that is called when there is no serve command."""
    tests_path: str
    environment: str | None = None
    openapi: str | None = None
    """The document's path in the repository."""
    operations_without_a_case: list[str] = Field(default_factory=list)
    parameters_without_a_case: list[str] = Field(default_factory=list)
    protected: list[str] = Field(default_factory=list)
    """The files and folders of the user's own judges, which no role may change."""
    prd: Literal["site", "brief"]
    revisions: Revisions = Field(default_factory=Revisions)
    designed_for: int = 0
    """The revision of the PRD that the SDD answers."""
    has_conflict: bool = False
    feedback: list[str] = Field(default_factory=list)
    """What the PRD has yet to take in."""
    spec_units: list[str] = Field(default_factory=list)
    landing_asked: str | None = None
    """The last landing whose request the timeline has."""
    landed_head: str | None = None
    """The last commit of the loop whose landing the timeline has."""
    test_files: dict[str, str] = Field(default_factory=dict)
    """By unit: the file that its contract names for its tests, in place of `tests_path`."""
    named_tests: list[str] = Field(default_factory=list)
    adopted_tests: list[str] = Field(default_factory=list)
    """The test files that a person has changed. What they held at the loop's start need not be there."""
    needs_scaffold: bool
    needs_baseline: bool
    root: Checkout
    baseline: Checkout | None = None
    fresh: Checkout | None = None
    """Where L2 runs when the loop's own worktree holds more than its commit. `kept` once it has been used."""
    work: dict[str, Work] = Field(default_factory=dict)
    retired: list[Checkout] = Field(default_factory=list)
    """The worktrees of units that the SDD has dropped."""
    cancelled: list[Job] = Field(default_factory=list)
    """Jobs to stop. Nothing else starts until they have gone."""
    round: Round | None = None
    findings: list[Finding] = Field(default_factory=list)
    """Those of the last L2 run that nobody has dismissed."""
    probe_findings: list[Finding] = Field(default_factory=list)
    """What the probes found and no later ones have shown to be gone."""
    dismissals: dict[str, Finding] = Field(default_factory=dict)
    upheld_findings: list[str] = Field(default_factory=list)
    """The keys of those whose dismissal a person has taken back."""
    figures: Figures | None = None
    """Those of the run that last shipped it."""
    flaked: bool = False
    shipped: bool = False
    shipped_but_for_feedback: str | None = None
    """The commit that had shipped, while nothing but waiting feedback has reopened the loop."""
    shipped_commits: list[str] = Field(default_factory=list)
    driving_session: str | None = None
    """The client that last asked for a step."""
    steps: list[Step] = Field(default_factory=list)
    finished: list[Step] = Field(default_factory=list)
    """The latest, so that a repeated finishStep is harmless."""
    escalations: list[Escalation] = Field(default_factory=list)
    controller: str | None = None
    runner: RunnerName | None = None
    cache_read_tokens: int = 0
    """Counted apart from the budget."""

    @property
    def can_serve(self) -> bool:
        return bool(self.commands.serve or self.project_service)

    @property
    def is_regression_the_check(self) -> bool:
        return self.check is not None and self.check.command == self.commands.regression

    @property
    def checkouts(self) -> list[Checkout]:
        units = [work.checkout for work in self.work.values()]
        return [checkout for checkout in (self.root, self.baseline, self.fresh, *units) if checkout]
