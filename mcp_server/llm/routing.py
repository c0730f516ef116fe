"""Which model does a job, and which providers are tried for it, in order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from mcp_server.base.config import Config, Settings
from mcp_server.base.errors import MoorageError
from mcp_server.llm import providers
from mcp_server.llm.providers import COSTS, Cost, ModelCard, Provider

Purpose = Literal["chat", "planning", "title", "extraction"]

_GOOD_ENOUGH: dict[Purpose, Cost] = {
    "chat": "standard",
    "planning": "standard",
    "title": "economy",
    "extraction": "economy",
}


class RoutingSettings(Settings):
    """`[routing]`: a model for each purpose, in place of the router's choice, and the limits on calls."""

    chat: str | None = None
    planning: str | None = None
    title: str | None = None
    extraction: str | None = None
    max_calls: int = Field(default=3, ge=1, le=256)
    max_calls_per_conversation: int = Field(default=2, ge=1, le=256)


@dataclass(frozen=True)
class Need:
    purpose: Purpose
    images: bool = False

    def met_by(self, card: ModelCard) -> bool:
        return (card.tools or self.purpose != "chat") and (card.images or not self.images)

    def distance(self, card: ModelCard) -> int:
        """0 is the cheapest cost that is good enough. Dearer ones follow, and then those that fall short."""
        above = COSTS.index(card.cost) - COSTS.index(_GOOD_ENOUGH[self.purpose])
        if above >= 0:
            return above
        return len(COSTS) - above


@dataclass(frozen=True)
class Choice:
    provider: Provider
    card: ModelCard


def route(pool: Sequence[Provider], need: Need, override: str | None = None) -> list[Choice]:
    """One choice a provider: those with the chosen model first, then by weight, then the default.

    The others stand in with their own best model, but never for a model that was asked for by name.
    """
    ranked = sorted(pool, key=lambda provider: (-provider.weight, not provider.default))
    if override:
        return [choice for choice in _named(ranked, override) if need.met_by(choice.card)]
    capable = [choice for choice in _every_choice(ranked) if need.met_by(choice.card)]
    if not capable:
        return []
    best_model = min(capable, key=lambda choice: need.distance(choice.card)).card.name

    def preference(choice: Choice) -> tuple[bool, int]:
        return choice.card.name != best_model, need.distance(choice.card)

    choices = []
    for provider in ranked:
        own = [choice for choice in capable if choice.provider is provider]
        if own:
            choices.append(min(own, key=preference))
    return sorted(choices, key=lambda choice: choice.card.name != best_model)


def _every_choice(pool: Sequence[Provider]) -> list[Choice]:
    return [Choice(provider, card) for provider in pool for card in provider.cards]


def _named(ranked: Sequence[Provider], name: str) -> list[Choice]:
    """The choices for a model's name, which may have the form PROVIDER:MODEL."""
    listed = [choice for choice in _every_choice(ranked) if choice.card.name == name]
    if listed:
        return listed
    provider_name, _, model = name.partition(":")
    pinned = [provider for provider in ranked if provider.name == provider_name]
    if model and pinned:
        return _named(pinned, model)
    # Nobody lists it, so only the first provider is asked: the others would not know the name either.
    chatting = [provider for provider in ranked if provider.cards] or ranked
    return [Choice(provider, ModelCard(name=name)) for provider in chatting[:1]]


def named_provider(config: Config, model: str | None) -> str | None:
    """The provider of a conversation whose model was asked for by name: as `model`, or under `[routing] chat`."""
    if model or config.table("routing", RoutingSettings).chat:
        return choose(config, "chat", model=model)[0].provider.name
    return None


def model_beside(config: Config, model: str | None, purpose: Purpose) -> str | None:
    """The model for a side job, such as a title, of a conversation with `model`. None leaves it to the router.

    A conversation whose model was asked for by name is sent to no other provider.
    """
    settings = config.table("routing", RoutingSettings)
    wanted = getattr(settings, purpose)
    if not model and (wanted or not settings.chat):
        return None
    own = choose(config, "chat", model=model)[0]
    options = []
    if wanted:
        options += route(providers.configured(config), Need(purpose), wanted)
    options += route([own.provider], Need(purpose))
    options.append(own)
    chosen = next(option for option in options if option.provider.name == own.provider.name)
    return f"{own.provider.name}:{chosen.card.name}"


def choose(
    config: Config, purpose: Purpose, *, model: str | None = None, images: bool = False
) -> list[Choice]:
    """The route under the present configuration, or NO_PROVIDER. It imports no SDK and sends nothing."""
    pool = providers.configured(config)
    override = model or getattr(config.table("routing", RoutingSettings), purpose)
    if override and not any(_lists(provider, override) for provider in pool):
        _refuse_if_its_key_is_missing(config, override)
    need = Need(purpose, images)
    choices = route(pool, need, override)
    if choices:
        return choices
    if not any(provider.cards for provider in pool):
        raise providers.none_usable(config)
    raise _none_capable(config, need, override)


def _lists(provider: Provider, model: str) -> bool:
    return any(card.name == model for card in provider.cards)


def _refuse_if_its_key_is_missing(config: Config, model: str) -> None:
    for provider in providers.declared(config):
        is_meant = model.startswith(f"{provider.name}:") or _lists(provider, model)
        if is_meant and not provider.usable:
            raise MoorageError(
                "NO_PROVIDER",
                f"{model} belongs to the provider {provider.name}, which needs ${provider.key_variable}.",
                "Set that variable in the environment that starts Moorage.",
            )


def _none_capable(config: Config, need: Need, override: str | None) -> MoorageError:
    needed = []
    if need.purpose == "chat":
        needed.append("tools")
    if need.images:
        needed.append("images")
    abilities = " and ".join(needed)
    message = f"No configured model takes {abilities}."
    if override:
        message = f"{override} does not take {abilities}."
    return MoorageError(
        "NO_PROVIDER",
        message,
        f"Choose another model, or list one that does under its provider in {config.path}.",
    )
