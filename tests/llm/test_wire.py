"""Both wire formats, through the real SDKs."""

import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from examples import scripted_model
from examples.provider_rules import tokens_in
from examples.scripted_model import KEY, Reply, ScriptedModel, cut, fail, stall
from mcp_server.base.errors import MoorageError
from mcp_server.llm import embeddings, pool, routing
from mcp_server.llm.completion import complete
from mcp_server.llm.messages import Image, Message, Request, Tool, ToolCall, Usage
from tests.support.clients import eventually

HELLO = Request("Be brief.", [Message("user", "Hello")], [Tool("look", "Looks.", {"type": "object"})])


@pytest.fixture(params=["anthropic", "openai"])
def wire(request):
    return request.param


@pytest.fixture
def table(wire, monkeypatch):
    monkeypatch.setenv("SCRIPTED", KEY)
    monkeypatch.setattr(pool, "FIRST_PAUSE_SECONDS", 0)

    def write(name, url, extra=""):
        return f'[providers.{name}]\ntype="{wire}"\nbase_url="{url}"\nmodel="m"\napi_key_env="SCRIPTED"\n{extra}\n'

    return write


@pytest.fixture
def model(table, configure):
    with ScriptedModel() as scripted:
        configure(table("first", scripted.url))
        yield scripted


@pytest.fixture
def spare(model, table, configure):
    with ScriptedModel(["from the spare"]) as scripted:
        configure(table("spare", scripted.url) + table("first", model.url, "weight = 2"))
        yield scripted


@pytest.fixture
def ask(host):
    def send(request=HELLO, give_up=lambda: False, **options):
        return pool.ask(host.config, routing.choose(host.config, "chat"), request, give_up=give_up, **options)

    return send


def failure_of(ask):
    with pytest.raises(pool.ProviderFailure) as caught:
        ask()
    return caught.value


def test_a_reply_has_its_text_its_calls_in_order_and_its_cost(model, ask):
    model.script = [Reply("Looking: 看", [("look", {"at": "a"}), ("look", {}), ("look", {"at": "c"})])]
    reply = ask()
    assert (reply.text, reply.stop_reason, reply.usage) == (
        "Looking: 看",
        "tool_use",
        Usage(tokens_in(model.requests[0].body), 20),
    )
    assert [call.arguments for call in reply.calls] == [{"at": "a"}, {}, {"at": "c"}]
    (request,) = model.requests
    assert (request.system, request.tools, request.user_texts) == ("Be brief.", ["look"], ["Hello"])
    assert (request.body["stream"], request.body["max_tokens"]) == (True, 8192)
    assert request.headers["authorization"] == f"Bearer {KEY}"


def test_results_and_images_are_sent_as_each_format_wants(model, ask, wire):
    model.script = ["ok"]
    calls = [ToolCall("one", "look", {}), ToolCall("functions.look:2", "look", None)]
    messages = [
        Message("user", "Hello", [Image("image/png", "AAAA")]),
        Message("assistant"),
        Message("user", "Well?"),
        Message("assistant", calls=calls),
        *(Message("tool", f"saw {call.id}", call_id=call.id) for call in calls),
    ]
    ask(replace(HELLO, messages=messages))
    (request,) = model.requests
    assert request.tool_results == ["saw one", "saw functions.look:2"]
    image = request.messages[0]["content"][0]
    if wire == "openai":
        assert [message["role"] for message in request.messages] == [
            "user",
            "user",
            "assistant",
            "tool",
            "tool",
        ]
        assert image["image_url"]["url"] == "data:image/png;base64,AAAA"
    else:
        assert [message["role"] for message in request.messages] == ["user", "assistant", "user"]
        assert image["source"] == {"type": "base64", "media_type": "image/png", "data": "AAAA"}
        last = request.messages[-1]["content"][-1]
        assert last["tool_use_id"] == request.messages[1]["content"][1]["id"] == "functions_look_2"
        assert last["cache_control"] == request.body["system"][-1]["cache_control"] == {"type": "ephemeral"}


def test_three_spellings_of_a_base_url(model, ask, table, configure, wire):
    full = "/api/v1/messages" if wire == "anthropic" else "/api/v1/chat/completions"
    model.script = lambda _: "ok"
    for spelling in ("/api", "/api/v1/", full):
        configure(table("first", model.url + spelling))
        ask()
    assert [request.path for request in model.requests] == [full] * 3


def test_a_keyless_provider_is_not_sent_the_vendors_key(model, ask, configure, wire, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY"):
        monkeypatch.setenv(name, "dummy-vendor-key")
    configure(f'[providers.local]\ntype="{wire}"\nbase_url="{model.url}"\nmodel="m"')
    model.script = ["ok"]
    ask()
    assert "dummy-vendor-key" not in str(model.requests[0].headers)


def test_busy_providers_are_retried_twice_and_then_the_next_is_tried(model, spare, ask):
    model.script = [fail(429), fail(529), "third time", fail(429), fail(529), fail(500)]
    assert ask().text == "third time"
    assert not spare.requests
    faults = []
    reply = ask(on_fault=faults.append)
    assert (reply.text, reply.provider, len(model.requests)) == ("from the spare", "spare", 6)
    assert "HTTP 500" in faults[-1]
    assert faults[-1].endswith("Trying spare.")


def test_a_provider_that_asks_for_a_long_wait_is_left_at_once(model, spare, ask):
    model.script = [Reply("Quota", status=429, retry_after_seconds=3600)]
    assert ask().provider == "spare"
    assert len(model.requests) == 1


def test_a_fatal_error_ends_the_whole_pool_and_shows_no_key(model, spare, ask):
    model.script = [fail(400, "max_tokens is too large"), fail(401, f"Bad key {KEY}")]
    assert "HTTP 400: max_tokens is too large" in failure_of(ask).message
    refused = failure_of(ask)
    assert KEY not in refused.message
    assert "$SCRIPTED" in refused.recovery
    assert (len(model.requests), spare.requests) == (2, [])


def test_a_provider_that_is_down_is_named(model, ask):
    model.__exit__()
    assert f"no answer from {model.url}" in failure_of(ask).message


def test_a_cut_stream_is_discarded_and_retried_at_most_twice(model, ask):
    model.script = [
        cut("half"),
        Reply(calls=[("look", {})], cut=True),
        "whole",
        cut(),
        cut(),
        cut(),
        "unasked",
    ]
    reply = ask()
    assert (reply.text, reply.calls) == ("whole", [])
    assert "the stream ended before the reply did" in failure_of(ask).message
    assert len(model.requests) == 6


def test_a_stalled_stream_is_given_up_for_the_next_provider(model, spare, ask, table, configure):
    configure(table("first", model.url, "idle_seconds = 0.2") + table("spare", spare.url))
    model.script = lambda _: stall()
    assert ask().text == "from the spare"


def test_half_written_arguments_are_not_completed(model, ask):
    model.script = [Reply(calls=[("look", '{"at": "a", "and": "b')], stop_reason="max_tokens")]
    reply = ask()
    assert (reply.stop_reason, reply.calls[0].arguments) == ("max_tokens", None)


def test_a_stop_keeps_the_text_so_far_and_hangs_up(model, ask, monkeypatch):
    model.script = [stall("So far")]
    replies = []
    monkeypatch.setattr(
        pool, "Reply", lambda *a, real=pool.Reply, **k: replies.append(real(*a, **k)) or replies[-1]
    )
    reply = ask(give_up=lambda: replies[0].text == "So far")
    assert (reply.text, reply.stop_reason) == ("So far", "stopped")
    eventually(lambda: model.abandoned)


def test_a_stop_does_not_wait_out_a_retry_pause(model, ask):
    model.script = [Reply(status=429, retry_after_seconds=59)]
    faults = []
    assert ask(give_up=lambda: bool(faults), on_fault=faults.append).stop_reason == "stopped"
    assert len(model.requests) == 1


def test_a_one_shot_call_has_an_overall_timeout(model, host):
    model.script = ["A title", stall()]
    assert (
        complete(host.config, secrets=host.secrets(), system="Name it.", prompt="x", purpose="title").text
        == "A title"
    )
    assert "cache_control" not in str(model.requests[0].body)
    with pytest.raises(MoorageError, match=r"took over 0\.3 s"):
        complete(host.config, secrets=host.secrets(), system="", prompt="x", seconds=0.3)


@pytest.mark.parametrize("wire", ["anthropic"])
def test_three_calls_at_once_and_two_for_a_conversation(model, ask):
    release = threading.Event()
    model.script = lambda _: stall(until=release)

    def is_turned_away(conversation):
        looks = iter(range(4))
        return (
            ask(give_up=lambda: next(looks, None) is None, conversation=conversation).stop_reason == "stopped"
        )

    with ThreadPoolExecutor() as threads:
        try:
            calls = [threads.submit(ask, conversation="a") for _ in range(3)]
            eventually(lambda: len(model.requests) == 2)
            assert is_turned_away("a")
            assert len(model.requests) == 2
            calls += [threads.submit(ask, conversation=name) for name in "bc"]
            eventually(lambda: len(model.requests) == 3)
            assert is_turned_away("d")
            assert len(model.requests) == 3
        finally:
            release.set()
        assert [call.result().stop_reason for call in calls] == ["end_turn"] * 5


def test_slots_span_processes_and_are_freed_by_death(host, home, configure):
    configure("[routing]\nmax_calls = 1")
    program = (
        "import sys, pathlib; from mcp_server.base.config import Config; from mcp_server.llm.pool import slot\n"
        "with slot(Config(pathlib.Path(sys.argv[1])), None, bool): print(flush=True); input()"
    )

    def has_room():
        looks = iter([False, False, True])
        with pool.slot(host.config, None, lambda: next(looks)) as granted:
            return granted

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, home], **pipes) as holder:
        holder.stdout.readline()
        assert not has_room()
        holder.kill()
    assert has_room()


def test_embeddings_come_only_from_an_openai_compatible_provider(model, host, wire):
    texts = [f"text {number}" for number in range(70)]
    if wire == "openai":
        assert embeddings.embed(host.config, "first", "e", texts) == list(map(model.embed, texts))
        assert len(model.embedding_requests) == 2
        model.__exit__()
    with pytest.raises(MoorageError) as caught:
        embeddings.embed(host.config, "first", "e", texts)
    assert caught.value.code == ("TARGET_UNAVAILABLE" if wire == "openai" else "NO_PROVIDER")


@pytest.mark.parametrize("wire", ["openai"])
def test_embeddings_are_asked_for_again_while_the_provider_is_busy(model, host, monkeypatch):
    answer, statuses = scripted_model._Handler._embeddings, [429, 503]

    def busy(handler, request):
        return handler._error(fail(statuses.pop(0))) if statuses else answer(handler, request)

    monkeypatch.setattr(scripted_model._Handler, "_embeddings", busy)
    assert embeddings.embed(host.config, "first", "e", ["a"]) == [model.embed("a")]
    for refusals in ([400], [429, 429, 429]):
        statuses[:] = refusals
        with pytest.raises(MoorageError, match=f"HTTP {refusals[0]}"):
            embeddings.embed(host.config, "first", "e", ["a"])


def test_a_gateways_headers_go_to_no_other_provider(model, ask, wire, monkeypatch):
    model.script = ["one", "two"]
    monkeypatch.setenv(f"{wire.upper()}_CUSTOM_HEADERS", "X-Gateway: private\nauthorization: Bearer private")
    monkeypatch.setenv("OPENAI_ORG_ID", "private")
    ask()
    headers = model.requests[0].headers
    assert "private" not in str(headers)
    assert headers["authorization"] == f"Bearer {KEY}"
    monkeypatch.setenv(f"{wire.upper()}_BASE_URL", f"{model.url}/v1/")
    ask()
    assert model.requests[1].headers["x-gateway"] == "private"


@pytest.mark.parametrize("wire", ["openai"])
@pytest.mark.parametrize("index", ['{"index": 0, ', "{"])
def test_calls_are_told_apart_whatever_their_index(model, ask, monkeypatch, index):
    whole, events = scripted_model._FORMATS["/chat/completions"]

    def renumbered(*arguments):
        content, ending = events(*arguments)
        return [re.sub(r'(?<="tool_calls": \[)\{"index": \d, ', index, each) for each in content], ending

    monkeypatch.setitem(scripted_model._FORMATS, "/chat/completions", (whole, renumbered))
    model.script = [Reply(calls=[("look", {"at": "a"}), ("look", {"at": "b"})])]
    assert [call.arguments for call in ask().calls] == [{"at": "a"}, {"at": "b"}]


def test_a_reply_that_the_provider_gave_up_is_never_taken_for_whole(model, ask, wire):
    aborted = (
        [Reply("half", overloaded=True)] * 4 if wire == "anthropic" else [Reply("half", stop_reason="error")]
    )
    model.script = [*aborted, "whole"]
    assert ask().text == "whole"
