"""Services unlike the cookbook: no users, a PUT that replaces, and operations that belong to no kind."""

import json
from urllib.parse import parse_qsl

import pytest

from mcp_server.devloop.judge import probes
from mcp_server.devloop.judge.openapi import Document
from mcp_server.devloop.judge.probes.exchanges import Exchange
from tests.devloop.probes.cookbook import DOCUMENT, NUMBER, TEXT, ids, operation, shape

JSON = {"Content-Type": "application/json"}
FIELDS = {"url": TEXT | {"format": "uri", "pattern": "/$"}, "title": TEXT, "rank": NUMBER}
INPUT = shape("url title", **FIELDS)
LINK = shape(id=NUMBER, **FIELDS)
PAGE = shape(count=NUMBER, results={"type": "array", "items": LINK})
QUERY = {"title": TEXT, "titleNot": TEXT, "limit": NUMBER}
LINKS = {
    "/links": {"post": operation("Add", LINK, INPUT), "get": operation("List", PAGE, query=QUERY)},
    "/links/{id}": {
        "parameters": ids("id"),
        "get": operation("Get", LINK),
        "put": operation("Put", LINK, INPUT),
    },
}


class Links:
    """Its pages hold at most 25, which its document does not say."""

    def __init__(self, fault="", count=0):
        self.fault = fault
        self.links = {str(number): {"id": number, "title": "old"} for number in range(count)}

    def send(self, method, target, headers, body):
        path, _, query = target.partition("?")
        try:
            answer = self.answer(method, path.split("/")[-1], dict(parse_qsl(query)), body)
        except (LookupError, TypeError, ValueError):
            return 400, JSON, b"{}"
        return 200, JSON, json.dumps(answer).encode()

    def answer(self, method, key, query, body):
        if method == "GET":
            return self.page(query) if key == "links" else self.links[key]
        data = json.loads(body)
        if data["url"] != "https://example.com/" or type(data["title"]) is not str:
            raise ValueError
        if type(data.get("rank", 0)) is not int:
            raise ValueError
        if method == "POST":
            key = str(len(self.links))
            self.links[key] = {"id": int(key)}
        elif self.fault == "the rank stays":
            data.pop("rank", None)
        self.links[key] |= data
        return self.links[key]

    def page(self, query):
        found = [one for one in self.links.values() if one["title"] != query.get("titleNot")]
        if "title" in query:
            is_loose = self.fault == "part of a title matches"
            text = query["title"]
            found = [one for one in found if one["title"] == text or (is_loose and text in one["title"])]
        return {"count": len(found), "results": found[: min(int(query.get("limit", 25)), 25)]}


def ask(paths, send, examples=()):
    return probes.ask(Document(DOCUMENT | {"paths": paths}), list(examples), send, 600)


def probe_links(service, title="Soup"):
    body = {"url": "https://example.com/", "title": title, "rank": 1}
    return ask(LINKS, service.send, [Exchange("POST", "/links", {}, body, 200, JSON, {}, "one")])


def keys(report):
    return [finding.key for finding in report.findings]


@pytest.mark.parametrize("count", [0, 30])
def test_a_filter_that_excludes_and_a_silent_cap_on_pages_are_no_findings(count):
    assert keys(probe_links(Links(count=count))) == []


def test_a_number_is_updated_though_no_case_makes_an_update():
    assert keys(probe_links(Links("the rank stays"))) == ["updated:Put:rank"]


def test_a_short_example_is_not_taken_for_a_date():
    assert keys(probe_links(Links("part of a title matches"), title="T")) == ["filter:List:title"]


def test_a_read_without_parameters_is_called():
    report = ask({"/stats": {"get": operation("Stats", shape(links=NUMBER))}}, lambda *_: (500, {}, b""))
    assert keys(report) == ["crash:Stats"]


def test_a_required_parameter_goes_with_the_odd_value_of_another():
    def send(method, target, headers, body):
        return 500 if "term=" in target and "limit=-1" in target else 400, {}, b""

    search = operation("Search", query={"term": TEXT, "limit": NUMBER})
    search["parameters"][0]["required"] = True
    assert keys(ask({"/search": {"get": search}}, send)) == ["crash:Search:an odd `limit`"]


def test_a_stream_that_never_ends_is_no_crash():
    def send(*_):
        raise TimeoutError

    events = operation("Events", query={"topic": TEXT})
    events["responses"]["200"]["content"] = {"text/event-stream": {}}
    assert keys(ask({"/events": {"get": events}}, send)) == []
