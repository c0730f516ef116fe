"""A client drives a loop from an empty repository to `shipped`, with no model key.

    python -m examples.devloop.with_client [FOLDER]

On the way codes-mw fails its tests once, the server is killed with SIGKILL, and L2 finds a contract that is wrong.
"""

import psutil

from examples.devloop.script import SHORTENER
from examples.devloop.stage import NEW_SHORTENER, drive, run


async def main(stage):
    earlier = psutil.Process().children()
    async with stage.connect() as call:
        (server,) = (child for child in psutil.Process().children() if child not in earlier)
        loop_id = (await call("devloop.create", **NEW_SHORTENER))["project"]["id"]
        await drive(call, SHORTENER, loop_id, until=lambda step: step.get("unitId") == "api-be")
        print("kill -9 the server, while its client holds a step")
        server.kill()
    async with stage.connect() as call:
        done = await drive(call, SHORTENER, loop_id)
    print(done["diffstat"], flush=True)
    stage.moorage("loop", "status", loop_id)


if __name__ == "__main__":
    run(main)
