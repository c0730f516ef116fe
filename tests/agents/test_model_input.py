from hypothesis import given
from hypothesis import strategies as st

from mcp_server.agents import model_input
from mcp_server.agents.conversation.transcript import TranscriptEntry
from mcp_server.llm.messages import ToolCall


def conversation(turns):
    """`turns` are (number of calls, size). A turn with no calls is an answer, and a new message follows it."""
    entries = []

    def add(role, size, **fields):
        entries.append(TranscriptEntry(role, "x" * size, id=len(entries) + 1, **fields))

    add("user", 10)
    for count, size in turns:
        calls = [ToolCall(f"{len(entries)}-{index}", "look", {}) for index in range(count)]
        add("assistant", size, calls=calls)
        for call in calls:
            add("tool", size, call_id=call.id)
        add("note" if calls else "user", size)
    return entries


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 2000)), max_size=20), st.integers(-10, 10_000))
def test_whole_groups_go_and_what_is_protected_stays(turns, budget):
    entries = conversation(turns)
    spoken = [entry for entry in entries if entry.role != "note"]
    kept = model_input.fit(entries, budget)
    assert kept == [entry for entry in spoken if entry in kept]
    assert kept[0] == spoken[0]
    assert kept[-6:] == spoken[-6:]
    assert all(entry in kept for entry in spoken if entry.role == "user")
    assert [call.id for entry in kept for call in entry.calls] == [
        entry.call_id for entry in kept if entry.call_id
    ]
    if sum(map(model_input.cost, spoken)) <= budget:
        assert kept == spoken
    assert sum(map(model_input.cost, kept)) <= budget or kept == model_input.fit(entries, 0)


def test_the_beginning_stays_the_same_for_many_turns():
    beginnings = {
        model_input.fit(conversation([(1, 300)] * turns), 20_000)[1].id for turns in range(100, 140)
    }
    assert len(beginnings) <= 3


def test_chinese_is_not_undercounted():
    assert model_input.tokens_in("白屏" * 500) >= 1000
