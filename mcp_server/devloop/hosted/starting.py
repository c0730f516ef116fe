"""Starting a loop's one controller."""

from mcp_server.activities import launch, registry
from mcp_server.activities.models import Activity
from mcp_server.base.errors import MoorageError
from mcp_server.base.ids import new_id
from mcp_server.devloop import status
from mcp_server.devloop.arguments import RunArguments
from mcp_server.devloop.engine import advance, session
from mcp_server.devloop.store import loops, progress
from mcp_server.host import bindings
from mcp_server.host.call import Call
from mcp_server.llm import routing


def start(call: Call, args: RunArguments) -> Activity:
    with loops.editing(call.host, args.loop_id) as loop:
        if loop.is_closed:
            raise MoorageError("INVALID_STATE", f"The loop is {loop.project.status}.", "Create a new one.")
        running = status.live_controller(loop)
        if not running:
            routing.choose(call.host.config, "chat")
        advance.pause_orphans(loop)
        for step in loop.state.steps:
            if call.opened and step.holder == call.opened.id:
                progress.release(loop, step, "hosted agents take over")
        if running:
            return registry.get(call.host, running)
        if not call.stage:
            call.note("starting", activityId=new_id("act"))
        activity_id = loop.state.controller = call.noted["activityId"]
        loop.log("controller_started", "Hosted agents drive the loop.", activity=activity_id)
        # The loop's session owns it, so that every session of the project can follow it and stop it.
        loop.driver = call.caller.activity_id
        # Its agents have the rights of whoever runs the loop, who need not be whoever created it.
        bindings.regrant(call.db, session.session_of(loop).id, session.grant_from(call))
        own = session.session_of(loop)
        loop.save()
        as_loop = Call(call.host, session.caller(loop), call.line, own)
        parallel = str(args.parallel or loop.settings.parallel)
        return launch.start_worker(
            as_loop, activity_id, "loop", own, loop.id, parallel, name=f"loop {loop.id}"
        )
