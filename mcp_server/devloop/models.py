"""The formats of a loop's JSON files, whose field names are snake_case; and the `[devloop]` table of config.toml."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from mcp_server.base.config import Settings
from mcp_server.host.host import Host


class DevLoopSettings(Settings):
    company: str = "default"
    parallel: int = Field(3, ge=1, le=32)
    retry_budget: int = Field(5, ge=0)
    l2_budget: int = Field(3, ge=0)
    token_budget: int = Field(5_000_000, ge=1)
    memories: int = Field(5, ge=0, le=20)
    compress_old_runs: bool = False
    max_turns: int = Field(80, ge=1)
    setup_timeout_seconds: float = Field(900, gt=0)
    test_timeout_seconds: float = Field(600, gt=0)
    serve_timeout_seconds: float = Field(60, gt=0)
    request_timeout_seconds: float = Field(30, gt=0)

    @field_validator("company")
    @classmethod
    def names_one_folder(cls, company: str) -> str:
        if not (0 < len(company) <= 64 and company.replace("-", "").replace("_", "").isalnum()):
            raise ValueError("use up to 64 letters, digits, hyphens and underscores")
        return company


def settings(host: Host) -> DevLoopSettings:
    return host.config.table("devloop", DevLoopSettings)


Role = Literal["pm", "architect", "coder", "tester", "integrator", "bug-triager"]
LoopStatus = Literal["prd_drafting", "running", "blocked", "shipped", "shipped-final", "abandoned"]
UnitStatus = Literal["pending", "coding", "testing", "failed", "passed", "blocked"]
UnitType = Literal["be", "fe", "mw", "db"]
BugStatus = Literal["open", "fixing", "fixed", "verified", "wontfix", "duplicate"]
Category = Literal["contract_mismatch", "impl_bug", "spec_ambiguous", "infra_flake"]
BugSource = Literal["unit_test", "integration_test", "triage", "human"]
Severity = Literal["critical", "high", "medium", "low"]
TodoStatus = Literal["todo", "doing", "done", "failed"]
Source = Literal[
    "system",
    "human",
    "client",
    "agent",
    "pm-agent",
    "architect",
    "coder",
    "tester",
    "integrator",
    "bug-triager",
]

LOOP_ID = r"^p-[a-z0-9]{6}$"
UNIT_ID = r"^[a-z]+(-[a-z]+)*-(be|fe|mw|db)$"

NEEDS_NO_TEST = "(needs no test)"
"""An acceptance line that ends so is for the coder alone."""


class Record(BaseModel):
    model_config = ConfigDict(defer_build=True, validate_by_name=True, serialize_by_alias=True)

    has_nulls: ClassVar[bool] = False
    """Whether null is a value in this format. Then only what was never set is left out."""

    def dumps(self, indent: int | None = 2) -> str:
        text = self.model_dump_json(
            indent=indent, exclude_none=not self.has_nulls, exclude_unset=self.has_nulls
        )
        return text + "\n"


class Submitted(Record):
    """A format that agents write, so a misspelt field is refused."""

    model_config = ConfigDict(extra="forbid")
    has_nulls = True


class LoopProject(Record):
    """project.json"""

    id: str = Field(pattern=LOOP_ID)
    company_id: str
    name: str
    status: LoopStatus
    created_at: str
    updated_at: str
    owner: str
    token_budget: int = 5_000_000
    token_used: int = 0
    compress_old_runs: bool = Field(default=False, alias="compressOldRuns")


class Unit(Record):
    id: str = Field(pattern=UNIT_ID)
    type: UnitType
    status: UnitStatus
    depends_on: list[str]
    retries: int = 0
    retry_budget: int = 5
    contract_hash: str = Field(pattern=r"^sha256:[a-f0-9]{16}$")
    last_run: str | None = None
    reason: str | None = None
    """Only in a status: what a pending unit waits for."""


class Units(Record):
    """units.json"""

    project_id: str
    prd_rev: str
    sdd_rev: str
    units: list[Unit]
    l2_rounds: int = 0
    l2_budget: int = 3


class Endpoint(Record):
    method: str
    path: str
    request: dict[str, Any] | None = None
    responses: dict[str, Any]


class EventExport(Record):
    name: str
    payload: str | None = None


class Exports(Record):
    http: list[Endpoint] | None = None
    ts_types: str | None = None
    events: list[EventExport] | None = None


class Contract(Record):
    """units/{unit}/contract.json. The fields after `exports` repeat the unit's section of the SDD."""

    unit_id: str
    version: str
    exports: Exports
    text: str = ""
    acceptance: list[str] = []
    description: str = ""
    page: str = ""


class Expectation(Submitted):
    status: int
    body: Any = Field(default=None, alias="json")
    absent: list[str] | None = None


class CaseStep(Submitted):
    unit: str
    call: str
    body: Any = None
    headers: dict[str, str] | None = None
    expect: Expectation


class Case(Submitted):
    id: str
    steps: list[CaseStep]
    involves: list[str] | None = None


class IntegrationSpec(Submitted):
    """integration/spec.json"""

    version: str
    cases: list[Case]


class Counts(Record):
    total: int
    passed: int
    failed: int


class Failure(Record):
    test: str
    expected: Any
    got: Any
    stack: str
    hint: str


class RunResult(Record):
    """units/{unit}/runs/{run}/result.json"""

    has_nulls = True
    run_id: str = Field(pattern=r"^run-\d{8}-\d{4}$")
    loop: Literal["L1"]
    unit_id: str
    agent: Literal["coder", "tester"]
    attempt: int
    ok: bool
    summary: Counts
    failures: list[Failure]
    next_action: str
    retry_budget_left: int
    duration_ms: int
    commit: str
    warning: str | None = None


class CaseFailure(Record):
    case: str
    failed_step: int
    got: Any
    involves: list[str]
    stderr_excerpt: str
    problem: str


class IntegrationResult(Record):
    """integration/runs/{run}/result.json"""

    has_nulls = True
    run_id: str = Field(pattern=r"^run-int-\d{8}-\d{4}$")
    ok: bool
    failures: list[CaseFailure]
    process_log: str
    duration_ms: int
    commit: str


class Patch(Submitted):
    target_section: str
    op: str
    text: str


class Triage(Submitted):
    """integration/runs/{run}/triage.json"""

    run_id: str
    root_cause: str
    category: Category
    affected_units: list[str]
    proposed_sdd_patch: Patch | None = None
    confidence: float
    evidence: list[str]
    severity: Severity | None = None


class AgentError(Record):
    code: str
    message: str


class AgentState(Record):
    """agent-state/{role}[-{unit}].json"""

    agent: Role
    unit_id: str | None = None
    status: Literal["idle", "running", "paused", "done", "error"]
    call_id: str
    current_step: int = 0
    total_steps: int = 0
    last_input_ref: str
    last_output_ref: str | None = None
    session_id: str | None = None
    resume_token: str | None = None
    started_at: str
    updated_at: str
    error: AgentError | None = None
    doing: str | None = None
    """The description of the current item of its todo list."""


class TodoItem(Record):
    id: str = Field(pattern=r"^step-\d{3}$")
    description: str
    status: TodoStatus
    started_at: str | None = None
    finished_at: str | None = None
    output_ref: str | None = None
    depends_on: list[str] | None = None
    error: str | None = None


class TodoList(Record):
    """agent-state/{role}[-{unit}]-todo.json"""

    agent: str
    call_id: str
    created_at: str
    items: list[TodoItem]
    current: str
    progress_pct: float = Field(ge=0, le=100)


class Event(Record):
    """A line of timeline.ndjson."""

    ts: int
    source: Source
    kind: str
    ref: str | None = None
    summary: str = Field(max_length=280)
    payload: dict[str, Any] | None = None


class BugMove(Record):
    ts: str
    before: Annotated[str, Field(alias="from")]
    to: str
    by: str
    note: str | None = None


class Bug(Record):
    """A line of bugs.ndjson: the whole bug, as it then stood."""

    id: str = Field(pattern=r"^bug-\d{8}-\d{4}-[a-z0-9]{4}$")
    discovered_at: str
    source: BugSource
    unit_id: str | None = None
    run_id: str | None = None
    test_name: str | None = None
    category: Category | Literal["unknown"]
    severity: Severity
    title: str = Field(max_length=120)
    detail: str
    affected_units: list[str]
    status: BugStatus
    status_history: list[BugMove]
    fix_refs: list[str]
    duplicate_of: str | None = None


class Diff(Record):
    sections_added: list[str] = []
    sections_changed: list[str] = []
    sections_removed: list[str] = []
    units_added: list[str] = []
    units_changed: list[str] = []
    units_removed: list[str] = []


class ChangelogEntry(Record):
    """A line of changelog.ndjson."""

    ts: str
    kind: Literal["prd_rev", "sdd_rev", "units_rev", "integration_spec_rev"]
    rev: int
    by: str
    trigger: str
    summary: str = Field(max_length=280)
    diff: Diff
    archive_ref: str
