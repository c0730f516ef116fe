"""Hosted agents drive the same loop. Their model is a script, served on loopback to the real SDK.

    python -m examples.devloop.with_hosted_agents [FOLDER]

The controller is killed with SIGKILL in the middle of a model call. Its agent stays paused until a person resumes it.
"""

import os
import signal
import threading

import anyio

from examples.devloop.script import SHORTENER
from examples.devloop.stage import NEW_SHORTENER, run
from examples.scripted_model import Reply, ScriptedModel, stall


async def main(stage):
    thinking = threading.Event()

    def reply(request):
        if "- unit: api-be" in request.system and request.turn == 2 and not thinking.is_set():
            thinking.set()
            return stall()
        operation, arguments = SHORTENER.calls(request.system)[request.turn]
        return Reply(calls=[(operation.replace(".", "_"), arguments)])

    with ScriptedModel(reply) as model:
        stage.env.update(model.environment)
        async with stage.connect("--toolsets", "all") as call:
            loop_id = (await call("devloop.create", **NEW_SHORTENER))["project"]["id"]
            controller = (await call("devloop.run", loopId=loop_id))["activity"]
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
