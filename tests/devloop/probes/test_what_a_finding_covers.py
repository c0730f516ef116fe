"""A finding's key names all that it holds, its evidence holds no token, and it knows what it took to find it."""

import json
import threading
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

from mcp_server.devloop.findings import not_reached
from mcp_server.devloop.judge import cases, probes
from mcp_server.devloop.judge.openapi import Document
from mcp_server.devloop.judge.probes.exchanges import Exchange
from mcp_server.devloop.judge.probes.users import _credential_in
from tests.devloop.probes.cookbook import DOCUMENT, NUMBER, TEXT, Cookbook, operation, shape
from tests.devloop.probes.test_other_styles import JSON, Links, ask, keys, probe_links
from tests.devloop.probes.test_probes import API, probe


def test_a_crash_that_joins_another_changes_its_key():
    paths = {"/search": {"get": operation("Search", query={"term": TEXT, "limit": NUMBER})}}

    def crashing_on(*names):
        return ask(paths, lambda _, target, *rest: (500 if any(n in target for n in names) else 400, {}, b""))

    assert set(keys(crashing_on("term="))).isdisjoint(keys(crashing_on("term=", "limit=")))


def test_a_field_that_joins_a_departure_changes_its_key():
    paths = {"/stats": {"get": operation("Stats", shape(links=NUMBER))}}
    one = ask(paths, lambda *_: (200, JSON, b'{"debug": 1}'))
    two = ask(paths, lambda *_: (200, JSON, b'{"debug": 1, "hash": 2}'))
    assert set(keys(one)).isdisjoint(keys(two))


def test_what_needed_users_is_not_covered_by_a_run_without_a_sign_up():
    (finding,) = probe(Cookbook("anyone updates")).findings
    assert not not_reached(finding, asdict(probe(Cookbook())))
    assert not_reached(finding, asdict(probes.ask(API, [], Cookbook().send, 600)))


def test_a_token_of_any_name_is_hidden_in_the_answer_that_issues_it():
    join = operation("Join", shape(access=TEXT, id=NUMBER), shape(password=TEXT), is_open=True)
    paths = {"/users": {"post": join}, "/me": {"get": operation("Me")}}
    examples = [
        Exchange(
            "POST", "/users", {}, {"password": "open sesame"}, 200, JSON, {"access": "of-a-case"}, "one"
        ),
        Exchange("GET", "/me", {"Authorization": "Bearer of-a-case"}, None, 200, JSON, {}, "one"),
    ]
    report = ask(paths, lambda *_: (200, JSON, b'{"access": "of-a-probe", "id": "x"}'), examples)
    assert report.findings
    assert "of-a-probe" not in repr(report)


def test_a_session_cookie_is_found_though_another_is_set_after_it():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_response(200)
            self.send_header("Set-Cookie", "sid=0123456789; Expires=Wed, 21 Oct 2099 07:28:00 GMT")
            self.send_header("Set-Cookie", "theme=dark; Path=/")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request).start()
        _, headers, _ = cases.request(server.server_port, 10, "POST", "/cooks", {}, None)
    examples = [
        Exchange("POST", "/cooks", {}, {}, 200, headers, {}),
        Exchange("POST", "/recipes", {"Cookie": "sid=0123456789"}, {}, 200, {}, {}),
    ]
    assert _credential_in(API, examples, {"Cookie"})


def with_pattern(pattern):
    named = shape("name", name=TEXT | {"pattern": pattern})
    paths = {"/names": {"post": operation("Add", {"anyOf": [named]}, named), "get": operation("Get", named)}}
    return Document(DOCUMENT | {"paths": paths})


def test_a_pattern_with_unicode_properties_and_named_groups_is_held_to():
    pattern = r"^(?<first>\p{Lu})[\p{L} -]+\P{L}?$"
    document = with_pattern(pattern)

    def departure(name):
        return document.mismatch(document.find("GET /names"), 200, JSON, json.dumps({"name": name}).encode())

    assert document.problem() is None
    assert departure("Éva-Ли!") is None
    assert repr(pattern) in departure("éva")


def test_such_a_pattern_does_not_stop_the_probes():
    document = with_pattern(r"^\p{L}+$")
    assert probes.ask(document, [], lambda *_: (200, JSON, b'{"name": "Ann"}'), 600).requests


def test_a_topic_of_which_a_part_cannot_be_asked_is_not_covered_in_full():
    links = Links()

    def send(method, target, headers, body):
        is_refused = method == "PUT" and b'"rank": 1}' not in body
        return (429, {}, b"") if is_refused else links.send(method, target, headers, body)

    whole = probe_links(Links("the rank stays"))
    narrowed = probe_links(SimpleNamespace(send=send))
    assert not_reached(whole.findings[0], asdict(narrowed))
    assert not not_reached(whole.findings[0], asdict(probe_links(Links())))
