from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_server.base.errors import MoorageError
from mcp_server.llm import providers, routing
from mcp_server.llm.completion import json_values
from mcp_server.llm.providers import COSTS, ModelCard, Provider
from mcp_server.llm.routing import Need, route


def provider(name, *cards, **settings):
    return Provider(name=name, type="openai", base_url="http://127.0.0.1:1", models=cards, **settings)


def card(name, cost="standard", **abilities):
    return ModelCard(name=name, cost=cost, **abilities)


def routed(*arguments):
    return [f"{choice.provider.name}:{choice.card.name}" for choice in route(*arguments)]


def refusal(config):
    with pytest.raises(MoorageError) as caught:
        routing.choose(config, "chat")
    return caught.value


def test_with_no_provider_the_error_says_how_to_add_one(host):
    error = refusal(host.config)
    assert providers.configured(host.config) == []
    assert error.code == "NO_PROVIDER"
    assert "ANTHROPIC_API_KEY" in error.recovery
    assert str(host.config.path) in error.recovery


def test_a_missing_key_is_named(host, configure, monkeypatch):
    configure('[providers.work]\napi_key_env = "WORK_KEY"')
    assert "work needs $WORK_KEY" in refusal(host.config).message
    monkeypatch.setenv("WORK_KEY", "dummy")
    assert [each.name for each in providers.configured(host.config)] == ["work"]


def test_the_environment_makes_a_provider_only_when_there_are_no_tables(host, configure, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:1/v1/")
    (implied,) = providers.configured(host.config)
    assert (implied.endpoint, implied.key) == ("http://127.0.0.1:1", "dummy")
    configure('[providers.local]\nbase_url = "http://127.0.0.1:2"')
    (local,) = providers.configured(host.config)
    assert (local.name, local.key) == ("local", "")


def test_the_default_models_are_ones_that_the_sdk_knows():
    from anthropic.types import Model

    assert {each.name for each in Provider(name="a").cards} <= set(get_args(get_args(Model)[0]))


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ('[providers.a]\napi_key = "sk-secret-value"', "name an environment variable in api_key_env"),
        ('[providers.a]\napi_key_env = "sk-secret-value"', "not the key itself"),
        ('[providers.a]\nbase_url = "http://me:sk-secret-value@127.0.0.1"', "no password"),
        ('[providers.a]\nbase_url = "localhost:8080"', "begins with http"),
        ('[providers.a]\ntype = "gemini"', "providers.a.type"),
        ("[providers.a]\nwieght = 2", "providers.a.wieght: unknown name"),
        ('[providers]\ntype = "openai"', "a table of its own"),
    ],
)
def test_a_bad_table_names_its_fault_and_echoes_no_secret(host, configure, table, cause):
    configure(table)
    error = refusal(host.config)
    assert error.code == "INVALID_ARGUMENT"
    assert cause in error.message
    assert "sk-secret-value" not in error.message


def test_a_table_as_people_save_it(host, configure):
    configure(
        '\ufeff\r\n[providers.a]\r\ntype = "OpenAI"\r\nbase_url = " http://127.0.0.1:1/ "\r\nmodels = ["x"]\r\n'
    )
    (choice,) = routing.choose(host.config, "chat")
    assert (choice.provider.endpoint, choice.card.name) == ("http://127.0.0.1:1/v1", "x")


def test_each_purpose_gets_the_cheapest_model_that_will_do():
    cards = card("big", "premium"), card("mid", images=False), card("small", "economy", tools=False)
    pool = [provider("a", *cards)]
    assert routed(pool, Need("chat")) == ["a:mid"]
    assert routed(pool, Need("chat", images=True)) == ["a:big"]
    assert routed(pool, Need("title")) == routed(pool, Need("extraction")) == ["a:small"]
    assert routed([provider("a", card("small", "economy"))], Need("chat")) == ["a:small"]
    assert routed([provider("a", cards[2])], Need("chat")) == []


def test_the_pool_is_ordered_by_model_then_weight_then_default():
    pool = [
        provider("plain", card("m")),
        provider("heavy-but-dear", card("other", "premium"), weight=9),
        provider("default", card("m"), default=True),
        provider("heavy", card("m"), weight=5),
    ]
    assert routed(pool, Need("chat")) == ["heavy:m", "default:m", "plain:m", "heavy-but-dear:other"]


def test_a_model_asked_for_by_name_is_never_replaced():
    pool = [provider("a", card("x"), weight=2), provider("b", card("y"), card("a:7b"))]
    assert routed(pool, Need("chat"), "y") == ["b:y"]
    assert routed(pool, Need("chat"), "unlisted") == ["a:unlisted"]
    assert routed(pool, Need("chat"), "b:unlisted") == ["b:unlisted"]
    assert routed(pool, Need("chat"), "a:7b") == ["b:a:7b"]


def test_an_argument_overrides_the_routing_table_which_overrides_the_router(host, configure):
    configure('[providers.a]\nbase_url = "http://127.0.0.1:1"\n[routing]\ntitle = "pinned"')
    assert routing.choose(host.config, "title")[0].card.name == "pinned"
    assert routing.choose(host.config, "title", model="mine")[0].card.name == "mine"
    assert routing.choose(host.config, "extraction")[0].card.cost == "economy"


CARDS = st.sampled_from(
    [card(f"{cost}-{able}", cost, tools=able & 1, images=able >> 1) for cost in COSTS for able in range(4)]
)


@given(st.lists(st.tuples(st.lists(CARDS, max_size=4), st.integers(0, 3)), max_size=4), st.booleans())
def test_a_route_is_capable_complete_and_cheapest_first(tables, images):
    pool = [provider(str(index), *cards, weight=weight) for index, (cards, weight) in enumerate(tables)]
    need = Need("chat", images)
    choices = route(pool, need)
    able = [each for each in pool if any(map(need.met_by, each.cards))]
    assert sorted(choice.provider.name for choice in choices) == [each.name for each in able]
    assert all(need.met_by(choice.card) for choice in choices)
    good = [
        COSTS.index(c.cost) for each in pool for c in each.cards if need.met_by(c) and c.cost != "economy"
    ]
    assert not good or COSTS.index(choices[0].card.cost) == min(good)


def test_json_is_found_inside_prose():
    assert json_values('Sure [see below] [1]:\n```json\n{"a": [1]}\n```') == [[1], {"a": [1]}]
    assert json_values("[" * 100_000) == []


def test_a_small_window_leaves_room_for_the_request():
    assert [ModelCard(name="m", context_tokens=size).reply_tokens for size in (4096, 128_000)] == [1024, 8192]
    with pytest.raises(ValueError, match="less than context_tokens"):
        ModelCard(name="m", context_tokens=4096, max_tokens=4096)
