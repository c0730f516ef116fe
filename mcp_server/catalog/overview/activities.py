"""The console's list of failed activities, and its download of a log."""

from pydantic import Field

from mcp_server.activities import registry, store
from mcp_server.activities.history import Moment
from mcp_server.activities.logs.reading import LogPage
from mcp_server.activities.models import Activity
from mcp_server.catalog.console_reads import NO_LIMIT, read
from mcp_server.host.call import Call
from mcp_server.host.wire import Arguments, Model, PageArguments, page_of_list


class FailuresArguments(PageArguments):
    since: Moment


class Activities(Model):
    activities: list[Activity]
    next_cursor: str | None = None


@read("overview.failures")
def failures(call: Call, args: FailuresArguments) -> Activities:
    """What has failed since then, newest first. A step of a loop, a landing or an agent is its parent's to judge."""
    failed, cursor = page_of_list(
        store.failed_since(call.db, args.since, 0, NO_LIMIT),
        args,
        key=lambda row: (row.ended_at or "", row.id),
        show=lambda row: registry.get(call.host, row.id),
        descending=True,
    )
    return Activities(activities=failed, next_cursor=cursor)


class LogArguments(Arguments):
    activity_id: registry.ActivityId
    cursor: int = Field(0, ge=0)


@read("overview.log")
def read_log(call: Call, args: LogArguments) -> LogPage:
    """A log in large pages, for a download."""
    return registry.log(call.host, args.activity_id).large_page(args.cursor)
