"""Driving a loop, as a client would, to the states that the console has to show."""

from pathlib import Path


def create(agent, name="Notes", test_command="pytest --junitxml={junit}", **options):
    created = agent.call(
        "devloop.create",
        name=name,
        requirement="Keep notes.",
        testCommand=test_command,
        prd="brief",
        **options,
    )
    return created["project"]["id"]


def unit(unit_id, depends=""):
    return (
        f'<section data-unit-id="{unit_id}" data-type="{unit_id[-2:]}" data-depends="{depends}">'
        f"<h3>{unit_id}</h3><p>One part.</p><pre data-contract>{unit_id} works</pre>"
        "<ul data-acceptance><li>It works</li></ul></section>"
    )


def design(agent, loop_id, summary, **pages):
    article = '<article data-doc="sdd" data-derived-from="prd@rev1"><h1>{}</h1>{}</article>'
    written = [
        {"path": f"{name}.html", "html": article.format(name.title(), html)} for name, html in pages.items()
    ]
    agent.call("devloop.writeDoc", loopId=loop_id, doc="sdd", pages=written, summary=summary)


def take(agent, loop_id):
    """The next step, or the result that says why there is none."""
    result = agent.call("devloop.next", loopId=loop_id, waitSeconds=120)
    return result.get("step", result)


def finish(agent, loop_id, step, files=None):
    for name, text in (files or {}).items():
        path = Path(step["root"], name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    agent.call("devloop.finishStep", loopId=loop_id, stepId=step["id"])
