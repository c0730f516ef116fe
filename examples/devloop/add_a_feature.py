"""A loop adds a feature and a dependency to a repository that has code and tests already.

    python -m examples.devloop.add_a_feature [FOLDER]

The coder's first attempt passes the new tests but breaks an old one, and the host catches that. Another old test failed
before the loop began, and is not held against it. pip installs the dependency from a local folder, with no network.
"""

import shlex
import zipfile

from examples.devloop.script import INVOICES
from examples.devloop.stage import PYTEST, PYTHON, drive, run


async def main(stage):
    for path, content in INVOICES.files("owner").items():
        (stage.repository / path).parent.mkdir(exist_ok=True)
        (stage.repository / path).write_text(content)
    stage.git("add", "--all")
    stage.git("commit", "-qm", "Add invoices")
    with zipfile.ZipFile(stage.folder / "moneyfmt-1.0-py3-none-any.whl", "w") as wheel:
        for path, content in INVOICES.files("wheel").items():
            wheel.writestr(path, content)

    packages = f"--no-index --find-links {shlex.quote(str(stage.folder))}"
    async with stage.connect() as call:
        created = await call(
            "devloop.create",
            name="Readable totals",
            requirement=INVOICES.text("requirement.md"),
            prd="brief",
            setupCommand=f"{PYTHON} -m pip install -q {packages} --target .deps -r requirements.txt",
            testCommand=f"{PYTEST} {{tests}}",
            regressionCommand=PYTEST,
        )
        loop_id = created["project"]["id"]
        done = await drive(call, INVOICES, loop_id)
        print((await call("devloop.readDoc", loopId=loop_id, path="bugs"))["text"].splitlines()[-1])
    print(done["diffstat"], flush=True)


if __name__ == "__main__":
    run(main)
