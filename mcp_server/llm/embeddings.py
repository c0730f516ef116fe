"""Vectors from an OpenAI-compatible provider. They are named by the caller and never routed."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mcp_server.base.config import Config
from mcp_server.base.errors import MoorageError
from mcp_server.llm import providers
from mcp_server.llm.faults import RETRIES, classify
from mcp_server.llm.providers import Provider

if TYPE_CHECKING:
    from openai import OpenAI

BATCH = 64
FIRST_PAUSE_SECONDS = 0.25


def embed(
    config: Config, provider_name: str, model: str, texts: Sequence[str], *, seconds: float = 30
) -> list[list[float]]:
    """One vector a text, in order. It takes no slot, or a search would wait for agents' replies."""
    by_name = {provider.name: provider for provider in providers.declared(config)}
    provider = by_name.get(provider_name)
    if provider is None or provider.type != "openai":
        raise MoorageError(
            "NO_PROVIDER",
            f"There is no OpenAI-compatible provider named {provider_name!r}.",
            f'Add [providers.{provider_name}] to {config.path}, with type = "openai", base_url and api_key_env.',
        )
    if not provider.usable:
        raise MoorageError(
            "NO_PROVIDER",
            f"The provider {provider.name} needs ${provider.key_variable}.",
            "Set it in the environment that starts Moorage.",
        )
    import openai

    from mcp_server.llm.openai_wire import client_options

    vectors: list[list[float]] = []
    try:
        with openai.OpenAI(**client_options(provider)) as client:
            for start in range(0, len(texts), BATCH):
                vectors += _batch(client, provider, model, list(texts[start : start + BATCH]), seconds)
        if len(vectors) != len(texts):
            raise ValueError(f"{len(vectors)} vectors came back for {len(texts)} texts")
    except Exception as failure:
        raise MoorageError(
            "TARGET_UNAVAILABLE",
            f"{provider.name} gave no embeddings: {classify(failure, provider, streaming=False).why}",
            "Check its base_url and the embedding model in config.toml.",
        ) from None
    return vectors


def _batch(
    client: "OpenAI", provider: Provider, model: str, texts: list[str], seconds: float
) -> list[list[float]]:
    """A busy provider is asked again within `seconds`. An absent one is not: keywords serve better than a wait."""
    deadline = time.monotonic() + seconds
    failures = 0
    while True:
        try:
            answer = client.embeddings.create(
                model=model, input=texts, encoding_format="float", timeout=deadline - time.monotonic()
            )
            return [item.embedding for item in sorted(answer.data, key=lambda item: item.index or 0)]
        except Exception as failure:
            fault = classify(failure, provider, streaming=False)
            failures += 1
            pause = fault.pause(failures, FIRST_PAUSE_SECONDS)
            busy = fault.kind == "unavailable" and fault.status is not None
            if not busy or failures > RETRIES or time.monotonic() + pause + 1 > deadline:
                raise
            time.sleep(pause)
