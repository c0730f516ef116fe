import json
from concurrent.futures import ThreadPoolExecutor

from hypothesis import given, settings
from hypothesis import strategies as st

from mcp_server.base.errors import MoorageError
from mcp_server.planning.ideas.scoring import by_heuristic
from mcp_server.planning.ideas.store import Idea
from tests.planning.steps import folder, project_ids

OPINION = {
    "feasibility": 9,
    "impact": 8,
    "urgency": 6,
    "argumentsFor": ["Cheap"],
    "argumentsAgainst": ["Niche"],
}


def judge(title, description="", priority=2):
    fields = {"title": title, "description": description, "priority": priority, "tags": []}
    return by_heuristic(Idea(id="idea", status="new", created_at="", **fields))


def note(caller, title="A tea timer", **fields):
    return caller.call("idea.create", title=title, **fields)["idea"]["id"]


def test_the_heuristic_tells_ideas_apart_in_english_and_chinese():
    for good, bad in (
        ("Urgent: a simple script for customers", "Someday rewrite the platform, for fun"),
        ("紧急：给客户写个简单脚本", "将来重写整个平台，不紧急，好玩"),
    ):
        for score in ("feasibility", "impact", "urgency"):
            assert getattr(judge(good), score) > getattr(judge("Thing"), score) > getattr(judge(bad), score)
    assert (
        judge("Not urgent").urgency < judge("JavaScript steam").urgency < judge("Thing", priority=0).urgency
    )
    assert judge("JavaScript steam") == judge("Thing")
    assert "It names something pressing: outage." in judge("Outages").arguments_for


@settings(max_examples=60)
@given(
    st.lists(
        st.sampled_from(["urgent", "outage", "crash", "later", "rewrite", "用户", "x" * 99]), max_size=30
    ),
    st.integers(0, 3),
)
def test_scores_stay_in_range_and_both_sides_are_argued(words, priority):
    judged = judge("Idea", " ".join(words), priority)
    assert all(
        0 <= score <= 10 for score in (judged.feasibility, judged.impact, judged.urgency, judged.overall)
    )
    assert judged.arguments_for
    assert judged.arguments_against


def test_an_assessment_says_who_made_it(client, model):
    idea_id = note(client)

    def evaluate(**more):
        return client.call("idea.evaluate", ideaId=idea_id, **more)["idea"]["assessment"]

    assert evaluate()["evaluatedBy"] == "heuristic"
    scripted = model([json.dumps({**OPINION, "impact": 80}), json.dumps(OPINION)])
    fallen_back = evaluate()
    assert fallen_back["evaluatedBy"] == "heuristic"
    assert "impact" in fallen_back["note"]
    assert evaluate(useModel=False)["evaluatedBy"] == "heuristic"
    assert evaluate() == {
        **OPINION,
        "overall": 7.8,
        "confidence": 0.7,
        "recommendation": "now",
        "evaluatedBy": "model",
    }
    assert len(scripted.requests) == 2
    assert "A tea timer" in scripted.requests[0].user_texts[0]


def test_ideas_are_listed_best_first_and_an_edit_drops_the_score(me):
    poor, good, unread, dropped = (
        note(me, title) for title in ("Minor, someday", "Urgent outage", "New", "No")
    )
    for idea_id in (poor, good):
        me.call("idea.evaluate", ideaId=idea_id)
    me.call("idea.update", ideaId=dropped, dismissed=True)
    assert [idea["id"] for idea in me.call("idea.list")["ideas"]] == [good, poor, unread]
    assert me.call("idea.update", ideaId=good, title="Calm")["idea"]["status"] == "new"


def test_an_idea_is_promoted_once_even_in_a_race(me):
    idea_id = note(me, description="Steeps it")

    def attempt(_):
        try:
            return me.call("idea.promote", ideaId=idea_id)
        except MoorageError as error:
            assert error.code == "INVALID_STATE"
            assert error.details["projectId"]

    with ThreadPoolExecutor(6) as pool:
        (won,) = filter(None, pool.map(attempt, range(6)))
    assert project_ids(me) == [won["idea"]["promotedTo"]] == [won["project"]["id"]]
    assert (won["project"]["name"], won["project"]["description"]) == ("A tea timer", "Steeps it")


def test_a_promotion_that_fails_half_way_leaves_no_project(me, host):
    idea_id = note(me)
    host.db.run("CREATE TRIGGER fault BEFORE UPDATE ON ideas BEGIN SELECT RAISE(ABORT, 'no'); END")
    me.refused("idea.promote", ideaId=idea_id)
    assert host.db.value("SELECT count(*) FROM projects") == 0
    host.db.run("DROP TRIGGER fault")
    assert me.call("idea.promote", ideaId=idea_id)["idea"]["status"] == "promoted"


def test_a_client_sees_the_ideas_of_its_own_project(agent, me, tmp_path):
    own, private = note(agent()), note(me)
    assert [idea["id"] for idea in agent(key="later").call("idea.list")["ideas"]] == [own]
    assert agent().refused("idea.promote", ideaId=private).code == "NOT_FOUND"
    assert agent(folder(tmp_path / "elsewhere")).refused("idea.evaluate", ideaId=own).code == "NOT_FOUND"
    assert me.call("idea.promote", ideaId=own)["project"]["id"] in project_ids(agent())
