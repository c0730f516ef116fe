"""A project's runs as a person reads them: a landing is one run, and its steps are none."""

from functools import cache

from mcp_server.activities import history, store
from mcp_server.activities.models import Source
from mcp_server.catalog.console_reads import read
from mcp_server.host.call import Call
from mcp_server.host.records import workspaces
from mcp_server.host.wire import Model
from mcp_server.workspaces import discovery, landing_records


class LandingOfRun(Model):
    id: str
    state: landing_records.State


class Run(history.CompactRow):
    landing: LandingOfRun | None = None
    """Of a landing's worker. One that was held has several."""


class Runs(Model):
    activities: list[Run]
    next_cursor: str | None = None


class SearchArguments(history.ListArguments):
    name_part: str | None = None


@read("activity.search")
def search_runs(call: Call, args: SearchArguments) -> history.Listed:
    """As activity.list, and also by a part of the name, in either case."""
    return history.list_page(call, args, args.name_part)


@read("activity.history")
def list_runs(call: Call, args: history.ListArguments) -> Runs:
    """As a compact activity.list. A landing's steps are left out, unless a name or a test is asked for."""
    listed = history.list_page(call, args.model_copy(update={"compact": True}))

    @cache
    def is_scratch(workspace_id: str) -> bool:
        root = workspaces.get(call.db, workspace_id).root
        return root.is_relative_to(call.host.home / discovery.SCRATCH_FOLDER)

    runs = []
    for compact in listed.activities:
        run = Run(**vars(compact))
        row = store.get(call.db, run.id)
        if row.kind == "landing":
            landing = landing_records.of_worker(call.db, run.id)
            if landing is None:  # It was held more than once, and its first and last workers stand for it.
                continue
            _show_as_landing(call, run, landing)
        elif is_scratch(row.workspace_id):
            if not (args.name or args.test):
                continue
            _name_for_its_branch(call, run, row)
        runs.append(run)
    return Runs(activities=runs, next_cursor=listed.next_cursor)


def _show_as_landing(call: Call, run: Run, landing: landing_records.Landing) -> None:
    view = landing_records.observe(call.host, landing)
    run.landing = LandingOfRun(id=landing.id, state=view.state)
    run.source = Source(head=view.commit or landing.head, branch=landing.branch)


def _name_for_its_branch(call: Call, run: Run, row: store.ActivityRow) -> None:
    """By its commit, and not its parent: one worker checks every branch in the queue, and the target too."""
    landing = landing_records.of_candidate(call.db, row.project_id, row.head or "", row.started_at)
    if landing:
        run.name = f"{run.name} of {landing.branch}"
