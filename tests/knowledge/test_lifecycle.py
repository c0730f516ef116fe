import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest

from mcp_server.host.declaration import tool_definition
from mcp_server.knowledge import lifecycle, store

FACT = {
    "title": "Use pnpm",
    "content": "The lockfile is pnpm-lock.yaml, so npm breaks CI.",
    "kind": "convention",
}


def stored_bytes(home):
    return b"".join(file.read_bytes() for file in home.rglob("*") if file.is_file())


def ids(result):
    return [entry["id"] for entry in result["entries"]]


def test_from_proposal_to_reuse(client, connect, me):
    made = client.call(
        "knowledge.createCandidate", **FACT, confidence="high", sourceRef="ci.log", reasoning="Twice"
    )
    entry, session = made["entry"], client.call("session.status")
    assert (entry["status"], entry["verified"], entry["reuseCount"]) == ("candidate", False, 0)
    assert (entry["sourceProject"], entry["sourceSessionId"]) == (session["projectId"], session["sessionId"])
    assert client.refused("knowledge.recordReuse", id=entry["id"]).code == "INVALID_STATE"

    me.call("knowledge.update", id=entry["id"], title="Use pnpm only", tags=["js"], reasoning="")
    me.call("knowledge.updateStatus", id=entry["id"], status="published")
    other = connect(session="other")
    (hit,) = other.call("knowledge.search", query="pnpm")["entries"]
    assert (hit["title"], hit["verified"], hit["sourceRef"], hit["reuseCount"]) == (
        "Use pnpm only",
        True,
        "ci.log",
        0,
    )
    assert "reasoning" not in hit
    for _ in range(2):
        assert (
            other.call("knowledge.recordReuse", id=entry["id"], operationId="once")["entry"]["reuseCount"]
            == 1
        )
    events = me.call("knowledge.get", id=entry["id"])["events"]
    assert [(event["type"], event["actor"]) for event in events] == [
        ("created", "client"),
        ("edited", "person"),
        ("published", "person"),
        ("reused", "client"),
    ]
    assert ids(json.loads(other.read("moorage://knowledge?query=pnpm%20lockfile")[0])) == [entry["id"]]
    assert ids(json.loads(other.read("moorage://knowledge")[0])) == [entry["id"]]
    assert (
        json.loads(other.read(f"moorage://knowledge/{entry['id']}")[0])["entry"]["content"] == FACT["content"]
    )


def test_one_store_serves_every_project(publish, connect, tmp_path):
    entry_id = publish("Kafka lag")
    (tmp_path / "elsewhere").mkdir()
    assert ids(connect(tmp_path / "elsewhere").call("knowledge.search", query="kafka")) == [entry_id]


def test_only_a_person_decides(client, tmp_path):
    entry_id = client.call("knowledge.createCandidate", **FACT)["entry"]["id"]
    for name, arguments in {
        "update": {"id": entry_id, "title": "x"},
        "updateStatus": {"id": entry_id, "status": "published"},
        "revise": {"id": entry_id},
        "delete": {"id": entry_id},
        "import": {"path": str(tmp_path)},
        "export": {"path": str(tmp_path)},
        "reindex": {},
    }.items():
        assert client.refused(f"knowledge.{name}", **arguments).code in ("PERMISSION_DENIED", "NOT_FOUND")
    assert client.refused("knowledge.createCandidate", **FACT, status="published").code == "INVALID_ARGUMENT"
    assert client.call("knowledge.get", id=entry_id)["entry"]["status"] == "candidate"


def test_a_candidate_is_seen_only_by_those_who_proposed_it(client, connect, me):
    entry_id = client.call("knowledge.createCandidate", **FACT, sourceRef="my private log")["entry"]["id"]
    other = connect(session="other")
    assert ids(client.call("knowledge.list")) == [entry_id]
    assert ids(other.call("knowledge.list", status="candidate")) == []
    assert other.refused("knowledge.get", id=entry_id).code == "NOT_FOUND"
    assert "duplicateOf" not in other.call("knowledge.createCandidate", **{**FACT, "title": "Use pnpm here"})

    again = other.call("knowledge.createCandidate", **FACT)
    assert again["duplicateOf"] == entry_id
    assert "private" not in json.dumps([again, other.call("knowledge.get", id=entry_id)])
    me.call("knowledge.updateStatus", id=entry_id, status="archived")
    assert client.refused("knowledge.get", id=entry_id).code == "NOT_FOUND"


def test_status_only_moves_forward_and_only_drafts_are_edited(me, propose):
    order = list(lifecycle.NEXT)
    for start, target in product(order, order):
        entry_id = propose(f"{start} to {target}")
        me.call("knowledge.updateStatus", id=entry_id, status=start)
        if start in ("published", "archived"):
            assert me.refused("knowledge.update", id=entry_id, title="New").code == "INVALID_STATE"
        if order.index(target) >= order.index(start):
            assert me.call("knowledge.updateStatus", id=entry_id, status=target)["entry"]["status"] == target
        else:
            assert me.refused("knowledge.updateStatus", id=entry_id, status=target).code == "INVALID_STATE"


def test_a_revision_takes_the_place_of_its_original(me, publish, found):
    old = publish("Redis pool", "Size 10.")
    new = me.call("knowledge.revise", id=old)["entry"]["id"]
    assert me.call("knowledge.revise", id=old)["entry"]["id"] == new
    me.call("knowledge.update", id=new, content="Size 20.")
    assert found("redis") == [old]
    me.call("knowledge.updateStatus", id=new, status="published")
    assert found("redis") == [new]
    assert me.call("knowledge.get", id=old)["events"][-1]["detail"] == f"replaced by {new}"


def test_the_same_fact_ten_times_is_one_candidate(client, host):
    first = client.call("knowledge.createCandidate", **FACT)
    assert first["created"]
    assert "duplicateOf" not in first
    forms = [FACT] * 7 + [
        {**FACT, "title": "use  PNPM.", "tags": ["js"]},
        {**FACT, "content": "Lockfile is pnpm-lock.yaml so npm breaks the CI!\r\n"},
    ]
    for form in forms:
        again = client.call("knowledge.createCandidate", **form)
        assert (again["created"], again["duplicateOf"]) == (False, first["entry"]["id"])
    assert store.inbox_count(host.db) == 1


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("use npm and not yarn", "use yarn and not npm"),
        ("do retry", "do not retry"),
        ("listen on 3000", "listen on 3001"),
        ("git branch -d", "git branch -D"),
        ("needs version >= 2", "needs version <= 2"),
        ("write it in C", "write it in C++"),
        ("offset 1", "offset -1"),
        ("stop if ready", "stop if !ready"),
        ("import ./lib", "import ../lib"),
        ("compare main..HEAD", "compare main...HEAD"),
        ("load env", "load .env"),
        ("split on `,`", "split on `;`"),
    ],
)
def test_a_fact_that_is_only_alike_is_kept_and_marked(me, propose, one, other):
    rule = "In the billing service's deployment scripts, which run nightly on staging, {}."
    first, second = (propose("Billing rule", rule.format(each)) for each in (one, other))
    assert second != first
    assert me.call("knowledge.get", id=second)["entry"]["duplicateOf"] == first


def test_spacing_and_punctuation_make_no_new_fact_in_chinese(propose):
    assert propose("用pnpm安装", "不要用npm！pnpm更快") == propose("用 pnpm 安装", "不要用 npm，pnpm 更快。")


def test_a_shared_title_or_a_shared_body_is_no_duplicate(me, propose):
    propose("Build fails", "Clear the Gradle cache.")
    for texts in (
        ("Build fails", "Install libpq headers first."),
        ("Android emulator hangs", "Clear the Gradle cache."),
    ):
        assert "duplicateOf" not in me.call("knowledge.get", id=propose(*texts))["entry"]


def test_a_rejected_fact_comes_back_marked(me, propose):
    rejected = propose("Kafka lag")
    me.call("knowledge.updateStatus", id=rejected, status="archived")
    assert me.call("knowledge.get", id=propose("Kafka lag"))["entry"]["duplicateOf"] == rejected


def test_secrets_are_masked_before_any_write(client, me, home, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "zebrazebrazebra42")
    url = "postgres://app:hunter2hunter2@db/shop"
    fields = {
        "title": url,
        "content": f"{url} zebrazebrazebra42",
        "tags": [url],
        "sourceRef": url,
        "reasoning": url,
    }
    made = client.call("knowledge.createCandidate", kind="pitfall", **fields)
    assert made["masked"] == list(fields)
    assert made["entry"]["content"] == "postgres://app:***@db/shop ***"
    assert me.call("knowledge.update", id=made["entry"]["id"], content=f"See {url}")["masked"] == ["content"]
    me.call("knowledge.updateStatus", id=made["entry"]["id"], status="published")
    assert b"hunter" not in stored_bytes(home)
    assert b"zebra" not in stored_bytes(home)


@pytest.mark.parametrize("status", list(lifecycle.NEXT))
def test_erased_text_is_gone_from_the_disk(client, me, publish, found, home, status):
    kept = publish("Kafka lag")
    fields = {"title": "quokka one", "content": "quokka " * 3000, "tags": ["quokka"], "sourceRef": "quokka"}
    entry_id = client.call("knowledge.createCandidate", kind="pitfall", operationId="x", **fields)["entry"][
        "id"
    ]
    me.call("knowledge.update", id=entry_id, content="A quokka, edited.")
    me.call("knowledge.updateStatus", id=entry_id, status=status)
    assert b"quokka" in stored_bytes(home)
    for _ in range(2):
        assert "note" not in me.call("knowledge.delete", id=entry_id, operationId="erase")
    assert b"uokka" not in stored_bytes(home)
    assert me.refused("knowledge.get", id=entry_id).code == "NOT_FOUND"
    assert (
        client.refused("knowledge.createCandidate", kind="pitfall", operationId="x", **fields).code
        == "NOT_FOUND"
    )
    assert found("kafka") == [kept]


def test_the_timeline_is_append_only(host, propose):
    propose("Kafka lag")
    for statement in ("UPDATE knowledge_events SET actor = 'x'", "DELETE FROM knowledge_events"):
        with pytest.raises(sqlite3.IntegrityError, match="append-only"):
            host.db.run(statement)


def test_the_inbox_is_most_confident_first(me, propose, publish):
    low, medium, high, later = (
        propose(f"Note {n}", confidence=each) for n, each in enumerate(("low", "medium", "high", "high"))
    )
    publish("Done")
    me.call("knowledge.updateStatus", id=medium, status="pending_review")
    first = me.call("knowledge.inbox", limit=3)
    assert ids(first) + ids(me.call("knowledge.inbox", cursor=first["nextCursor"])) == [
        high,
        later,
        medium,
        low,
    ]


def test_lists_filter(me, propose, publish):
    tagged = publish("One", tags=["Go", "Édition"], kind="diagnosis")
    plain = propose("Two", tags=["go"])
    assert ids(me.call("knowledge.list", tags=["GO"])) == [plain, tagged]
    for filters in ({"tags": ["go", "édition"]}, {"kind": "diagnosis"}, {"status": "published"}):
        assert ids(me.call("knowledge.list", **filters)) == [tagged]


def test_long_unused_entries_are_suggested_for_archiving(me, host, publish, configure):
    unused, used, _new = (publish(title) for title in ("Unused", "Used", "New"))
    host.db.run(
        "UPDATE knowledge SET published_at = '2020-01-01T00:00:00.000Z' WHERE id IN (?, ?)", (unused, used)
    )
    me.call("knowledge.recordReuse", id=used)
    assert ids(me.call("knowledge.stale")) == [unused]
    configure("[knowledge]\nstale_after_days = 99999")
    assert ids(me.call("knowledge.stale")) == []


def test_the_longest_entry_is_paged_and_a_longer_one_refused(client, me):
    content = ('a "quoted"\n' * 6000)[:65_535] + "z"
    long = {"content": content, "sourceRef": "\\" * 8000, "reasoning": "\\" * 8000}
    entry_id = client.call("knowledge.createCandidate", **{**FACT, **long})["entry"]["id"]
    pages = [client.call("knowledge.get", id=entry_id)]
    while "nextCursor" in pages[-1]:
        pages.append(client.call("knowledge.get", id=entry_id, cursor=pages[-1]["nextCursor"]))
    assert "".join(page["entry"]["content"] for page in pages) == content
    assert me.call("knowledge.detail", id=entry_id)["entry"]["content"] == content
    assert client.call("knowledge.list")["entries"][0]["truncated"]
    for bad in ({"content": content + "z"}, {"content": " \n"}, {"title": ""}, {"kind": "gossip"}):
        assert client.refused("knowledge.createCandidate", **{**FACT, **bad}).code == "INVALID_ARGUMENT"


def test_four_servers_write_at_once(connect, host):
    with ThreadPoolExecutor(20) as pool:
        servers = list(pool.map(lambda _: connect(stdio=True), range(4)))

        def create(number):
            servers[number % 4].call("knowledge.createCandidate", **FACT)
            return servers[number % 4].call(
                "knowledge.createCandidate", **{**FACT, "title": f"Fact {number}"}
            )

        assert len({made["entry"]["id"] for made in pool.map(create, range(40))}) == 40
    assert store.inbox_count(host.db) == 41


def test_the_tools_fit_their_budget(host):
    definitions = [tool_definition(each) for each in host.tools(["knowledge"])]
    sent = [{name: each[name] for name in ("name", "description", "inputSchema")} for each in definitions]
    assert len(sent) == 5
    assert len(json.dumps(sent, separators=(",", ":"))) <= 3200


def test_an_entry_loses_its_secrets_and_keeps_its_code_and_prose(client):
    secret = "password: hunter2\naws_secret_access_key = wJalrXUtnFEMI/K7MDENG\nX-Api-Key: abcd1234efgh\n"
    kept = "Use Client(token=get_token(request)). A key starts with -----BEGIN PRIVATE KEY----- and is long."
    entry = client.call("knowledge.createCandidate", title="Keys", content=secret + kept, kind="convention")
    assert entry["entry"]["content"] == f"password: ***\naws_secret_access_key = ***\nX-Api-Key: ***\n{kept}"
