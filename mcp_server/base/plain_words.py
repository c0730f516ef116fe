"""Messages are written for agents, with the names of tools and arguments. People are shown commands and flags."""

import re

_FOR_PEOPLE = {
    "Call workspace.inspectCleanup again, look at what has changed, and pass its checkVersion": (
        "Look at what has changed, then clean up again"
    ),
    "call workspace.inspectCleanup again": "try again",
    "See session.status for the ids": "The console lists the sessions",
    "inspect with fetch": "add --fetch",
    "pass fetch: true": "add --fetch",
    "pass preserve: true": "add --preserve",
    "pass discard: true": "add --discard",
    "Only if the user wants it destroyed": "To destroy it",
    "Give another `path`": "Give another --path",
    "useModel: false": "--no-model",
    "releaseSessions": "--release-sessions",
    "baseRef": "--base",
    "checkVersion": "check",
    "regressionCommand, or --regression": "--regression",
    **{
        f"{name}Command": f"the --{name} command"
        for name in ("test", "serve", "setup", "regression", "acceptance")
    },
    "stopCommand": "stop command",
    "moveBranch": "--move-branch",
    "workspace.list": "`moorage worktrees`",
    "workspace.inspectCleanup": "`moorage cleanup --dry-run`",
    "workspace.cleanup": "`moorage cleanup`",
    "workspace.restore": "`moorage restore`",
    "workspace.switch": "`cd`",
    "workspace.sync": "`moorage sync`",
    "workspace.land": "`moorage land`",
    "workspace.checkpoints": "`moorage checkpoints`",
    "workspace.undo": "`moorage undo`",
    "workspace.forget": "`moorage forget ID`",
    "activity.list": "`moorage ps --all`",
    "activity.stop": "`moorage stop`",
    "activity.settle": "`moorage settle ID`",
    "operation.settle": "`moorage settle ID`",
    "session.status": "`moorage status`",
    "devloop.status": "`moorage loop status`",
    "workflow.status": "`moorage workflow show`",
    "agent.transcript": "`moorage agent show`",
    "agent.start": "`moorage agent start`",
    "project.bind": "`moorage project bind`",
    "task.list": "`moorage task list`",
    "project.list": "`moorage project list`",
    "idea.list": "`moorage idea list`",
    "knowledge.list": "`moorage knowledge list`",
    "repeat the call": "run the command again",
    "Repeat the call": "Run the command again",
    "call again": "try again",
}
_ANY = re.compile(rf"(?<![\w/'.-])(?:{'|'.join(map(re.escape, _FOR_PEOPLE))})(?![\w/'])")


def for_a_person(text: str) -> str:
    text = re.sub(r"^Bad arguments for [\w.]+: ", "", text)
    text = re.sub(r' With scope: "project".*', "", text)
    return _ANY.sub(lambda found: _FOR_PEOPLE[found[0]], text)
