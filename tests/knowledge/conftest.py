import pytest

from tests.support.clients import Direct


@pytest.fixture
def me(host):
    """The person, outside any project."""
    return Direct(host, host.person())


@pytest.fixture
def propose(me):
    def run(title, content="See the runbook.", kind="pitfall", **fields):
        return me.call("knowledge.createCandidate", title=title, content=content, kind=kind, **fields)[
            "entry"
        ]["id"]

    return run


@pytest.fixture
def publish(me, propose):
    def run(*texts, **fields):
        entry_id = propose(*texts, **fields)
        me.call("knowledge.updateStatus", id=entry_id, status="published")
        return entry_id

    return run


@pytest.fixture
def found(me):
    """The ids that a search gives."""
    return lambda query, **filters: [
        e["id"] for e in me.call("knowledge.search", query=query, **filters)["entries"]
    ]
