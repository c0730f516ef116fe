"""`idea.*`."""

from typing import Annotated

from pydantic import Field

from mcp_server.base.errors import MoorageError
from mcp_server.base.next_steps import advice, argument
from mcp_server.host.call import Call
from mcp_server.host.concurrent_edits import Was, refuse_if_changed
from mcp_server.host.declaration import Visible, operation
from mcp_server.host.wire import Arguments, Model, PageArguments, excerpt, last_key, page_after, unchanged
from mcp_server.planning import asking
from mcp_server.planning.fields import Title, editable, edits, nothing_to_change
from mcp_server.planning.ideas import scoring, store
from mcp_server.planning.ideas.store import Assessment, Idea, IdeaStatus
from mcp_server.planning.projects import folders, scope
from mcp_server.planning.projects import store as projects
from mcp_server.planning.projects.operations import shown
from mcp_server.planning.projects.store import Project
from mcp_server.planning.settings import settings

_PROSE = ("title", "description", "tags")


def _find(call: Call, idea_id: str) -> None:
    noted_in = store.get(call.db, idea_id).project_id
    if not scope.sees_all(call) and noted_in != scope.own(call).id:
        raise store.not_found(idea_id)


IdeaId = Annotated[str, Visible(_find)]


class OneIdea(Model):
    idea: Idea


class CreateArguments(editable(Idea)):  # type: ignore[misc]
    title: Title


@operation("idea.create", prose=_PROSE, effect="transaction", risk="low")
def create(call: Call, args: CreateArguments) -> OneIdea:
    """Note an idea that may become a project. For work on this project, use task.create."""
    project_id = scope.own(call).id if call.opened else None
    return OneIdea(idea=store.add(call.db, project_id, **edits(args, Idea)))


class ListArguments(PageArguments):
    status: IdeaStatus | None = Field(default=None, description="Only those with this status.")


class IdeaList(Model):
    ideas: list[Idea]
    next_cursor: str | None = None


@operation("idea.list", effect="read")
def list_ideas(call: Call, args: ListArguments) -> IdeaList:
    """The ideas noted in this project, best scored first. Dismissed ones are left out unless asked for."""
    project_id = None if scope.sees_all(call) else scope.own(call).id
    after = last_key(args.cursor, int, float, int)
    keyed = store.listed(call.db, project_id, args.status, after, args.limit + 1)
    ideas, cursor = page_after(keyed, args, unchanged)
    return IdeaList(ideas=ideas, next_cursor=cursor)


class UpdateArguments(editable(Idea)):  # type: ignore[misc]
    idea_id: IdeaId
    dismissed: bool | None = None
    was: Was = Field(default_factory=dict)


@operation("idea.update", prose=_PROSE, effect="transaction", listed=False)
def update(call: Call, args: UpdateArguments) -> OneIdea:
    """Edit or dismiss an idea. An edit drops its assessment, which was of the old wording."""
    idea = _unpromoted(call, args.idea_id)
    refuse_if_changed(idea, args.was)
    values = edits(args, Idea)
    if any(value != getattr(idea, name) for name, value in values.items()):
        values["assessment"] = None
    if args.dismissed is not None:
        values["dismissed"] = args.dismissed
    if not values:
        raise nothing_to_change()
    return OneIdea(idea=store.change(call.db, idea.id, **values))


def _unpromoted(call: Call, idea_id: str) -> Idea:
    idea = store.get(call.db, idea_id)
    if idea.promoted_to:
        raise MoorageError(
            "INVALID_STATE",
            f"Idea {idea.id} has already become the project {idea.promoted_to}.",
            "Work with that project.",
            details={"projectId": idea.promoted_to},
        )
    return idea


class EvaluateArguments(Arguments):
    idea_id: IdeaId
    use_model: bool = Field(default=True, description="false: the heuristic.")


Score = Annotated[float, Field(ge=0, le=10)]
Side = Annotated[list[str], Field(min_length=1)]


class Opinion(Model):
    feasibility: Score
    impact: Score
    urgency: Score
    arguments_for: Side
    arguments_against: Side


@operation("idea.evaluate", reaches_out=True, effect="resumable", destructive=True)
def evaluate(call: Call, args: EvaluateArguments) -> OneIdea:
    """Score an idea from 0 to 10 for feasibility, impact and urgency, with arguments for and against. A model
    does it if one is configured (`useModel`, default true), else a keyword heuristic; `evaluatedBy` says which.
    If the model fails, the heuristic never replaces what a model said earlier."""
    idea = store.get(call.db, args.idea_id)
    if args.use_model:
        assessment = _by_model(call, idea)
    else:
        assessment = scoring.by_heuristic(idea)
    with call.db.transaction():
        latest = store.get(call.db, idea.id)
        if _wording(latest) != _wording(idea):
            raise MoorageError(
                "INVALID_STATE", "The idea was edited while it was judged.", "Evaluate it again."
            )
        model_failed = args.use_model and assessment.evaluated_by == "heuristic"
        if model_failed and latest.assessment and latest.assessment.evaluated_by == "model":
            raise MoorageError(
                "TARGET_UNAVAILABLE",
                f"No model assessed the idea, so it keeps the assessment that one gave earlier. {assessment.note}",
                advice(
                    "Evaluate it again later, or pass {} to replace that with the heuristic's.",
                    argument("useModel", False),
                ),
            )
        return OneIdea(idea=store.change(call.db, idea.id, assessment=assessment.model_dump_json()))


def _wording(idea: Idea) -> str:
    return (
        f"Title: {idea.title}\nPriority (0 is the most pressing, 3 the least): {idea.priority}\n"
        f"Tags: {', '.join(idea.tags)}\n\n{idea.description}"
    )


def _by_model(call: Call, idea: Idea) -> Assessment:
    seconds = settings(call.host).model_timeout_seconds
    try:
        opinion = asking.for_data(call.host, "assess", _wording(idea), Opinion, seconds, secrets=call.secrets)
    except MoorageError as error:
        return scoring.by_heuristic(idea).model_copy(update={"note": error.message})
    scores = {name: getattr(opinion, name) for name in scoring.WEIGHTS}
    return scoring.assess(scores, _brief(opinion.arguments_for), _brief(opinion.arguments_against), "model")


def _brief(arguments: list[str]) -> list[str]:
    return [excerpt(text, 400) for text in arguments[:5]]


class PromoteArguments(Arguments):
    idea_id: IdeaId
    name: Title | None = None


class Promoted(OneIdea):
    project: Project


@operation("idea.promote", prose=("name",), effect="transaction")
def promote(call: Call, args: PromoteArguments) -> Promoted:
    """Turn an idea into a project, once. It is named after the idea unless `name` is given, and has no folder
    until project.bind."""
    idea = _unpromoted(call, args.idea_id)
    plan = folders.begin(call.db, args.name or idea.title, None, scope.origin(call) or idea.project_id)
    plan = projects.change(call.db, plan, description=idea.description)
    return Promoted(idea=store.change(call.db, idea.id, promoted_to=plan.id), project=shown(call.db, plan))
