"""What the DevLoop operations take."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from mcp_server.agents.conversation.records import RunnerName
from mcp_server.devloop.models import Case, Role, Severity, TodoStatus, Triage
from mcp_server.devloop.store import loops
from mcp_server.host.call import Call
from mcp_server.host.declaration import Visible
from mcp_server.host.wire import Arguments, PageArguments, WaitSeconds, at_most


def check_visible(call: Call, loop_id: str) -> None:
    if (
        not call.is_person
        and loops.project_of(call.host, loops.locate(call.host, loop_id)) != call.session.project_id
    ):
        raise loops.not_found(loop_id)


LoopId = Annotated[str, Visible(check_visible)]
OptionalLoopId = Annotated[str | None, Visible(check_visible)]


def _filled(text: str) -> str:
    if not text.strip():
        raise ValueError("it is blank")
    return text


def _inside(path: str) -> str:
    path = path.removeprefix("./")
    parts = path.removesuffix("/").split("/")
    if not path.isprintable() or path.startswith("-") or {"", ".", "..", ".git"}.intersection(parts):
        raise ValueError("give a path inside the repository, like tests/{unit}/")
    return path


Line = Annotated[str, at_most(300), AfterValidator(_filled)]
Text = Annotated[str, at_most(128 * 1024), AfterValidator(_filled)]
Time = Annotated[str, at_most(40)]
Note = Annotated[str, at_most(4000)]
Command = Annotated[str, at_most(32 * 1024)]


class CreateArguments(Arguments):
    name: Line
    requirement: Text = Field(description="What to build, in full.")
    test_command: Annotated[Command, AfterValidator(_filled)] = Field(
        description="Must write JUnit XML to {junit}; {tests} and {unit} are filled in too. "
        "Like: python -m pytest {tests} --junitxml={junit}"
    )
    serve_command: Command | None = Field(None, description="Serves HTTP on 127.0.0.1:$PORT.")
    setup_command: Command | None = Field(None, description="Installs dependencies in a fresh worktree.")
    regression_command: Command | None = Field(None, description="Runs the existing tests, to {junit}.")
    acceptance_command: Command | None = Field(None, description="The user's own suite; gets $BASE_URL.")
    openapi: Annotated[Line, AfterValidator(_inside)] | None = Field(
        None, description="A committed file that responses must fit."
    )
    tests_path: Annotated[Line, AfterValidator(_inside)] = Field(
        "tests/{unit}/", description="Default tests/{unit}/."
    )
    environment: Line | None = Field(default=None, description="A configured container or cluster.")
    base_ref: Line | None = Field(None, description="Default: the bound HEAD.")
    prd: Literal["site", "brief"] = Field(
        "site", description="Default site. brief: the requirement is the PRD."
    )
    token_budget: Annotated[int, Field(ge=1, lt=2**53)] | None = Field(
        default=None, description="Limits hosted agents only."
    )


class OneLoop(Arguments):
    loop_id: LoopId


class StatusArguments(Arguments):
    loop_id: OptionalLoopId = None
    cursor: str | None = None


class ListArguments(PageArguments):
    loop_id: LoopId


class NextArguments(OneLoop):
    another: bool = Field(False, description="A further, independent step, for a parallel sub-agent.")
    wait_seconds: WaitSeconds = Field(30, description="Default 30.")
    lean: bool = Field(False, description="Omit what earlier briefs said.")


class FinishArguments(OneLoop):
    step_id: str
    summary: Note | None = None
    dispute_tests: bool | Note = Field(False, description="Coder: why the tests are wrong. Costs a retry.")
    release: bool = Field(False, description="Give the step up, unfinished.")
    next: bool = Field(False, description="Also do devloop.next.")
    lean: bool = Field(default=False, description="Omit what earlier briefs said.")


class ReadArguments(OneLoop):
    path: Annotated[str, at_most(1000)]
    rev: int | None = Field(default=None, description="An earlier revision.")
    article: bool = Field(default=False, description="Without the page's shell.")
    cursor: str | None = None


class PageText(Arguments):
    path: str
    html: str | None = None
    old: str | None = None
    new: str | None = None

    @model_validator(mode="after")
    def _whole_or_patch(self) -> Self:
        if (self.html is None, self.old is None, self.new is None) not in (
            (False, True, True),
            (True, False, False),
        ):
            raise ValueError("give either html, or old and new")
        return self


class WriteArguments(OneLoop):
    doc: Literal["prd", "sdd"] = Field(description="prd: requirements. sdd: design.")
    pages: list[PageText] = Field(description="Only those that change.")
    commit: bool = Field(True, description="Default true. false gathers pages in a draft.")
    summary: Note | None = None
    expected_rev: int | None = Field(
        default=None, description="Refuse if the document has left this revision."
    )


class SpecArguments(OneLoop):
    cases: list[Case] = Field(description="All of them.")


class Dismissal(Arguments):
    key: str
    reason: Note


class TriageArguments(OneLoop):
    triage: Triage | None = Field(default=None, description="The cause, and what to do.")
    dismiss: list[Dismissal] | None = Field(default=None, description="Likely findings that are no fault.")


class Item(Arguments):
    # It has the field names of a stored item, so a list that was read can be sent back.
    model_config = ConfigDict(alias_generator=None)

    id: Annotated[str, Field(pattern=r"^step-\d{3}$")] | None = None
    description: Line
    status: TodoStatus = "todo"
    depends_on: list[Annotated[str, at_most(8)]] | None = None
    output_ref: Line | None = None
    error: Line | None = None
    started_at: Time | None = None
    finished_at: Time | None = None


class TodoArguments(OneLoop):
    step_id: str
    items: Annotated[list[Item], Field(min_length=1, max_length=40)] | None = Field(
        default=None, description="The whole list."
    )
    id: str | None = None
    status: TodoStatus | None = Field(default=None, description="The new status of item id.")
    output_ref: Line | None = Field(default=None, description="What the item produced.")
    error: Line | None = Field(default=None, description="Why the item failed.")


class MemoryArguments(Arguments):
    agent: Role = Field(description="The role that it is for.")
    topic: Line = Field(description="A short key.")
    content: Text
    relevance: Annotated[float, Field(ge=0, le=1)] | None = Field(
        default=None, description="Higher is recalled first."
    )
    replace: bool = Field(default=False, description="Overwrite the topic.")
    loop_id: OptionalLoopId = None


class MemoriesArguments(PageArguments):
    loop_id: OptionalLoopId = None


class FeedbackArguments(OneLoop):
    text: Annotated[Text, at_most(16_000)]
    units: list[str] | None = Field(default=None, description="Unit ids.")
    no_new_test: bool = Field(default=False, description="Skips the tester.")


class DiffArguments(OneLoop):
    doc: Literal["prd", "sdd"] = "sdd"
    revs: list[int] | None = Field(None, min_length=2, max_length=2)


class LandArguments(OneLoop):
    target: str | None = None
    strategy: Literal["rebase", "squash", "merge"] | None = None


class RunArguments(OneLoop):
    runner: RunnerName | None = Field(default=None, description="api, or an agent program.")
    parallel: Annotated[int, Field(ge=1, le=32)] | None = Field(
        None, description="Agents at once. Default 3."
    )


class PromptArguments(Arguments):
    requirement: Annotated[str, at_most(20_000)] | None = None
    loop_id: Annotated[str, at_most(20_000)] | None = None


Action = Literal[
    "retry",
    "adopt",
    "answer",
    "apply",
    "resume",
    "restart",
    "raiseBudget",
    "setCommands",
    "fileBug",
    "closeBug",
    "reopenBug",
    "acceptFinding",
    "reopenFinding",
    "withdrawFeedback",
    "deleteMemory",
    "accept",
    "abandon",
]


class ResolveArguments(Arguments):
    loop_id: OptionalLoopId = None
    action: Action
    escalation_id: str | None = None
    text: Text | None = None
    token_budget: Annotated[int, Field(ge=1, lt=2**53)] | None = None
    test_command: Command | None = None
    serve_command: Command | None = None
    setup_command: Command | None = None
    regression_command: Command | None = None
    acceptance_command: Command | None = None
    units: list[str] | None = None
    severity: Severity = "medium"
    findings: list[str] | None = None
    bug_id: str | None = None
    bug_status: Literal["wontfix", "duplicate"] = "wontfix"
    duplicate_of: str | None = None
    agent: Role | None = None
    topic: Line | None = None
