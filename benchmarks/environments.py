"""Activities in a real engine. MOORAGE_TEST_ENGINE and MOORAGE_TEST_IMAGE name it, as for `make test-engines`."""

import itertools
import os
import re
import subprocess
import time

from benchmarks.harness import Figure, compared, sandbox
from mcp_server import open_host
from tests.support.clients import Direct, eventually
from tests.support.repos import make_repo

_NOTICE = re.compile(r"^moorage: .*\n", re.MULTILINE)
"""A Job that waits for its pod says so in the log."""


def run():
    engine, image = os.environ.get("MOORAGE_TEST_ENGINE"), os.environ.get("MOORAGE_TEST_IMAGE")
    if not engine:
        return []
    with sandbox() as folder, open_host() as host:
        host.home.mkdir(exist_ok=True)
        host.config.path.write_text(f'[environments.box]\nengine = "{engine}"\nimage = "{image}"\n')
        me, names = Direct(host, host.person(make_repo(folder / "repo"))), itertools.count()

        def start(command, seconds):
            return me.call("activity.start", command=command, environment="box", waitSeconds=seconds)

        def ours():
            assert start("echo hi", 60)["tail"].strip() == "hi"

        def by_hand():
            job = f"plain-{next(names)}"
            script = f"{engine} run --rm {image} echo hi"
            if engine == "kubernetes":
                script = f"kubectl create job {job} --image {image} -- echo hi"
                script += f"; kubectl wait --for condition=complete job/{job}"
            subprocess.run(["sh", "-ec", script], check=True, capture_output=True)

        if engine != "kubernetes":
            return [compared("echo, start to result", ours, by_hand, f"{engine} run --rm", 1.3)]
        one = compared("echo, start to result", ours, by_hand, "kubectl create, wait", 1.5, 5)
        began = time.monotonic()
        started = [start(f"echo job {number}; exit {number}", 0)["activity"]["id"] for number in range(40)]
        eventually(lambda: time.sleep(2) or not me.call("activity.usage")["activities"], 400)
        ended = [me.call("activity.wait", activityId=each, waitSeconds=0) for each in started]
        right = sum(
            (each["activity"]["exit"].get("code"), _NOTICE.sub("", each["tail"]).strip())
            == (number, f"job {number}")
            for number, each in enumerate(ended)
        )
        return [
            one,
            Figure(f"40 Jobs at once, {right} right", time.monotonic() - began, "s", met=right == 40),
        ]
