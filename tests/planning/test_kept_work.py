"""What a model or another person wrote is not replaced by accident."""

import json

import pytest

OPINION = {
    "feasibility": 9,
    "impact": 8,
    "urgency": 6,
    "argumentsFor": ["Cheap."],
    "argumentsAgainst": ["Dull."],
}


@pytest.fixture
def assessed(me, model):
    """An idea with the assessment of a model that will give no other."""
    model([json.dumps(OPINION), "I cannot help with that."])
    idea_id = me.call("idea.create", title="A tea timer")["idea"]["id"]
    return me.call("idea.evaluate", ideaId=idea_id)["idea"]


def test_a_model_s_assessment_stays_when_the_model_refuses(me, assessed):
    me.refused("idea.evaluate", ideaId=assessed["id"])
    assert me.call("idea.list")["ideas"] == [assessed]


def test_the_refusal_s_advice_gives_the_heuristic_s_assessment(me, assessed):
    assert "useModel: false" in me.refused("idea.evaluate", ideaId=assessed["id"]).recovery
    idea = me.call("idea.evaluate", ideaId=assessed["id"], useModel=False)["idea"]
    assert idea["assessment"]["evaluatedBy"] == "heuristic"


def test_the_later_edit_of_an_idea_is_refused(me):
    idea_id = me.call("idea.create", title="First")["idea"]["id"]
    me.call("idea.update", ideaId=idea_id, title="Second", was={"title": "First"})
    assert (
        me.refused("idea.update", ideaId=idea_id, title="Third", was={"title": "First"}).code == "STALE_CHECK"
    )


def test_the_later_edit_of_a_project_is_refused(me):
    project_id = me.call("project.create", name="First")["project"]["id"]
    me.call("project.update", projectId=project_id, name="Second", was={"name": "First"})
    refusal = me.refused("project.update", projectId=project_id, name="Third", was={"name": "First"})
    assert refusal.code == "STALE_CHECK"
