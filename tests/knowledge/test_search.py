import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcp_server.knowledge import index, ranking, terms
from tests.knowledge.notes import NOTES, UNANSWERED


@pytest.fixture
def team(me, tmp_path):
    """The team's notes, published, and a search that gives titles."""
    file = tmp_path / "notes.jsonl"
    file.write_text(
        "\n".join(json.dumps({"title": title, "content": content}) for title, content, _ in NOTES)
    )
    me.call("knowledge.import", path=str(file), publish=True)
    return lambda query: [entry["title"] for entry in me.call("knowledge.search", query=query)["entries"]]


@pytest.mark.parametrize(
    ("stored", "query"),
    [
        ("Components live in src/app/ui", "src/app"),
        ("We can't build on Apple silicon", "can't build"),
        ("We can’t build on Apple silicon", "can’t build"),
        ("The pre-commit hook rewrites files", "pre-commit"),
        ("The pre-commit hook rewrites files", "precommit"),
        ("The precommit hook rewrites files", "pre-commit"),
        ("Use node 20.11 or later", "node 20.11"),
        ("Pinned to 20.11.1", "20.11"),
        ("上线之后页面出现白屏", "白屏"),
        ("上线之后页面出现白屏", "为什么会白屏？"),
        ("升级webpack之后构建失败", "webpack"),
        ("redis timeout on deploy", "why redis timeout yesterday"),
        ("Le café est fermé", "CAFE"),
        ("Ｄｏｃｋｅｒ ｃａｃｈｅ", "docker"),
        ("Set maxTokens on each request", "max_tokens"),
        ("Call getUserProfile once", "user profile"),
        ("javascript heap", "JavaScript"),
        ("Deployments failing", "deployment fails"),
        ("Templates in C++ are slow", "c++"),
        ("Сборка падает ночью", "сборка"),
        ("デプロイ後に画面が白くなる", "デプロイ"),
        ("배포가 실패합니다", "배포"),
        ("Keep the to-do list short", "to-do"),
        ("redis NEAR the cache", 'redis" OR NEAR(* ^head: -'),
    ],
)
def test_a_query_is_plain_text(publish, found, stored, query):
    wanted = publish("A note", stored)
    assert found(query) == [wanted]
    for number in range(4):
        publish(f"Unrelated {number}", "Invoices are archived monthly.")
    assert found(query) == [wanted]


def test_nothing_is_the_answer_to_nonsense(team):
    for query in (
        "***",
        "banana violin weather",
        "",
        "  ",
        '"',
        "how do I",
        "AND OR NOT",
        "%",
        "😀",
        "_pitfall",
    ):
        assert team(query) == []


def test_it_answers_most_questions_and_keeps_quiet_on_the_rest(team):
    answered = [title in team(question) for title, _, questions in NOTES for question in questions]
    assert sum(answered) >= 0.75 * len(answered)
    assert sum(bool(team(question)) for question in UNANSWERED) <= 2


def test_one_sentence_of_a_long_text_finds_its_entry(team):
    chatter = "Please look over the quarterly planning document and tidy its wording before Thursday. " * 15
    assert team(chatter) == []
    assert team(f"{chatter} The terraform state lock seems stuck. {chatter}") == [
        "Terraform state lock is stuck"
    ]


def test_only_published_entries_are_found(me, propose, found):
    entry_id = propose("Kafka lag")
    for status, expected in [
        ("candidate", []),
        ("pending_review", []),
        ("published", [entry_id]),
        ("archived", []),
    ]:
        me.call("knowledge.updateStatus", id=entry_id, status=status)
        assert found("kafka") == expected


def test_three_at_most_each_saying_why(me, publish):
    for number in range(5):
        publish(f"Redis note {number}", "上线之后页面出现白屏, with timeouts")
    result = me.call("knowledge.search", query="Redis timeout 出现白屏")
    assert result["mode"] == "keyword"
    assert [entry["why"] for entry in result["entries"]] == [
        "has Redis, timeout, 出现白屏 (100% of the query's weight)"
    ] * 3


def test_a_title_outweighs_the_body_and_reuse_only_breaks_ties(me, publish, found):
    in_body = publish("Cache sizes", "Watch nginx closely.")
    older, newer = (publish(f"Nginx {word}", "Watch caches closely.") for word in ("buffers", "workers"))
    assert found("nginx") == [newer, older, in_body]
    for entry_id in (older, in_body, in_body, in_body):
        me.call("knowledge.recordReuse", id=entry_id)
    assert found("nginx") == [older, newer, in_body]


def test_filters_apply_before_the_best_are_chosen(publish, found):
    wanted = publish(
        "Logging", "A long note that mentions retries once.", kind="convention", tags=["Go", "微服务"]
    )
    for number in range(70):
        publish(f"Retries {number}", tags=["go"])
    assert wanted not in found("retries")
    assert found("retries", kind="convention") == found("retries", tags=["GO", "微服务"]) == [wanted]
    assert found("retries", tags=["rust"]) == []
    assert found("微服务") == [wanted]


def test_a_query_has_a_limit(me):
    assert "4,096" in me.refused("knowledge.search", query="白" * 1400).message


@settings(max_examples=150)
@given(st.text(st.characters(exclude_categories=["Cs"]) | st.sampled_from("aB1._-'+# 白屏"), max_size=40))
def test_entries_and_queries_are_cut_alike(text):
    indexed = terms.of_text(text)
    assert {term.text for term in terms.of_query(text)} <= set(indexed)
    for term in indexed:
        assert term
        assert not term.startswith("_")
        assert all(not each.isascii() or each.isalnum() or each in ".+#" for each in term)


WORDS = st.lists(
    st.sampled_from(["redis", "maxTokens", "max", "cache", "白屏", "白", "页面", "pool"]), min_size=1
)


@settings(max_examples=150)
@given(st.lists(WORDS, min_size=1, max_size=8), WORDS)
def test_the_shortcut_never_loses_an_answer(bodies, words):
    documents = [
        index.Document(n, "", " ".join(terms.of_text(" ".join(body)))) for n, body in enumerate(bodies)
    ]
    asked = terms.of_query(" ".join(words))
    frequencies = {term.text: sum(term.text in each.body.split() for each in documents) for term in asked}
    query = ranking.weigh(asked, frequencies, len(documents))
    for document in documents:
        if ranking.answers(ranking.score(query, document, 5), len(documents)):
            held, ways = set(document.body.split()), ranking.ways_to_answer(query, len(documents))
            assert any(all(held.intersection(group) for group in way) for way in ways)


def test_a_light_verb_or_a_way_of_asking_is_no_topic(publish, found):
    release = publish("Rolling back a release", "Run helm rollback, then use the purge script.")
    assert found("how to run the linter") == found("how do I use bisect") == []
    assert found("how to run helm") == found("run") == [release]
    publish("缓存穿透的处理", "查不到的 key 也缓存空值。")
    rule = publish("发布流程", "先发灰度，再全量发布。")
    assert found("这个问题怎么处理") == []
    assert found("我想知道发布的时候需要注意些什么") == [rule]


def convinces(question, content):
    """Whether an entry of a large store is shown, when every word is equally rare."""
    asked, stored = terms.of_query(question), terms.of_text(content)
    query = ranking.weigh(asked, {term.text: 5 for term in asked}, 1000)
    matched = [term for term in asked if term.text in stored]
    coverage = sum(word.weight for word in query.words if word.term in matched) / query.total
    scored = ranking.Scored(1, 1, coverage, len(matched), matched, len(stored))
    return ranking.is_convincing(
        query, scored, (set(terms.of_text(line)) for line in content.splitlines()), 1000
    )


def test_part_of_a_question_must_stand_together_in_a_long_entry():
    question, filler = "rotate kafka certificates yearly", "Lunch is served at noon.\n" * 40
    assert convinces(question, "def rotate():\n    kafka.restart()")
    assert convinces(question, f"{filler}Rotate the kafka keys.")
    assert not convinces(question, f"Rotate the tyres.\n{filler}Kafka wrote novels.")
    assert not convinces("use kafka certificates yearly", f"{filler}We use kafka.")
