"""Hosted agents drive the same loop. Their model is a script, served on loopback to the real SDK.

    python -m examples.devloop.with_hosted_agents [FOLDER [RUNNER]]

With the runner claude-code or codex, your own program plays each role, in a throwaway home.
The controller is killed with SIGKILL in the middle of a model call. Its agent stays paused until a person resumes it.
"""

import os
import signal
import sys
import threading

import anyio

from examples.devloop.script import SHORTENER
from examples.devloop.stage import NEW_SHORTENER, run
from examples.scripted_model import Reply, ScriptedModel, stall


async def main(stage):
    thinking = threading.Event()

    runner = sys.argv[2] if sys.argv[2:] else "api"

    def reply(request):
        if "# You are the " not in request.system:
            return "Nothing to add."
        done = sum(result.lstrip().startswith("{") for result in request.tool_results)
        if "- unit: api-be" in request.system and done == 1 and not thinking.is_set():
            thinking.set()
            return stall()
        calls = SHORTENER.calls(request.system)
        if done >= len(calls):
            return "Done."
        prefix = "mcp__moorage__" if runner == "claude-code" else ""
        return Reply(calls=[(prefix + calls[done][0].replace(".", "_"), calls[done][1])])

    with ScriptedModel(reply) as model:
        stage.env.update(model.environment)
        stage.write("state/config.toml", '[agents]\npass_env = ["ANTHROPIC_API_KEY"]')
        stage.write(
            ".codex/config.toml",
            "\n".join(f'{name} = "{value}"' for name, value in model.codex_settings.items()),
        )
        async with stage.connect("--toolsets", "all") as call:
            loop_id = (await call("devloop.create", **NEW_SHORTENER))["project"]["id"]
            controller = (await call("devloop.run", loopId=loop_id, runner=runner))["activity"]
            while not thinking.is_set() and "exit" not in controller:
                controller = (await call("activity.status", activityId=controller["id"]))["activity"]
                await anyio.sleep(0.2)
            print("kill -9 the controller, while api-be's coder waits for its model", flush=True)
            os.kill(controller["pid"], signal.SIGKILL)
            await call("activity.wait", activityId=controller["id"])
        stage.moorage("loop", "status", loop_id)
        stage.moorage("loop", "resolve", loop_id, "resume", "--run")
        stage.moorage("loop", "watch", loop_id)


if __name__ == "__main__":
    run(main)
