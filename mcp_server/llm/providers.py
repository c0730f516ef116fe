"""The `[providers.NAME]` tables of `config.toml`. A key is only ever read from the environment."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, PrivateAttr, field_validator, model_validator

from mcp_server.base.config import Config, Settings, parse, read_toml
from mcp_server.base.errors import MoorageError


def _lower_case(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip().lower()
    return value


_ANY_CASE = BeforeValidator(_lower_case)

Cost = Literal["economy", "standard", "premium"]
COSTS: tuple[Cost, ...] = ("economy", "standard", "premium")

_VENDORS = {
    "anthropic": ("https://api.anthropic.com", "ANTHROPIC_API_KEY"),
    "openai": ("https://api.openai.com/v1", "OPENAI_API_KEY"),
}
_CLAUDE: dict[str, Cost] = {
    "claude-haiku-5-5": "economy",
    "claude-sonnet-5-6": "standard",
    "claude-opus-5-6": "premium",
}


class ModelCard(Settings):
    """What a model can do, and what it costs."""

    name: str = Field(min_length=1)
    cost: Annotated[Cost, _ANY_CASE] = "standard"
    tools: bool = True
    images: bool = True
    context_tokens: int = Field(default=128_000, ge=1000)
    max_tokens: int | None = Field(default=None, ge=1)

    @model_validator(mode="before")
    @classmethod
    def _from_a_name(cls, given: Any) -> Any:
        if isinstance(given, str):
            return {"name": given}
        return given

    @model_validator(mode="after")
    def _leaves_room_to_ask(self) -> Self:
        if self.reply_tokens >= self.context_tokens:
            raise ValueError("max_tokens must be less than context_tokens, which holds the request too")
        return self

    @property
    def reply_tokens(self) -> int:
        """Servers refuse a request whose reply could overrun the window, so a small one lowers the default."""
        return self.max_tokens or min(8192, self.context_tokens // 4)

    def reply_tokens_within(self, limit: int | None) -> int:
        """A request's own limit may lower the model's, and never raises it."""
        return min(limit or self.reply_tokens, self.reply_tokens)


class Provider(Settings):
    name: str
    type: Annotated[Literal["anthropic", "openai"], _ANY_CASE] = "anthropic"
    base_url: str | None = None
    api: Annotated[Literal["chat", "responses"] | None, _ANY_CASE] = None
    """Which of OpenAI's two formats. By default, `responses` at OpenAI itself and `chat` elsewhere."""
    api_key_env: str | None = None
    model: str | None = None
    models: tuple[ModelCard, ...] = ()
    weight: float = Field(default=1, ge=0)
    default: bool = False
    connect_seconds: float = Field(default=30, gt=0, le=3600)
    idle_seconds: float = Field(default=120, gt=0, le=3600)
    _environment: Mapping[str, str] = PrivateAttr(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _holds_no_key(cls, table: Any) -> Any:
        if isinstance(table, dict) and "api_key" in table:
            raise ValueError("keys are not kept in this file; name an environment variable in api_key_env")
        return table

    @field_validator("api_key_env")
    @classmethod
    def _names_a_variable(cls, name: str) -> str:
        if not name.isidentifier():
            raise ValueError("must be the name of an environment variable, not the key itself")
        return name

    @field_validator("base_url")
    @classmethod
    def _is_http(cls, url: str) -> str:
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("must be a URL that begins with http:// or https://")
        if parts.username or parts.query:
            raise ValueError("must hold no password and no query; name the key's variable in api_key_env")
        return url.strip().rstrip("/")

    @property
    def key_variable(self) -> str | None:
        """A vendor's usual key is sent to another address only if the table says so."""
        if self.api_key_env:
            return self.api_key_env
        if self.is_vendor:
            _address, usual_variable = _VENDORS[self.type]
            return usual_variable
        return None

    @property
    def key(self) -> str:
        return self._environment.get(self.key_variable or "", "").strip()

    @property
    def token(self) -> str:
        """What the SDK is given. With nothing, it would look for the user's own key."""
        return self.key or "none"

    def headers(self, omit: Any) -> dict[str, Any]:
        """The SDK's `default_headers`. `omit` is its marker for one to leave out."""
        own = {"Authorization": f"Bearer {self.token}"}
        if self.type == "anthropic" and not self.is_vendor:
            own["X-Api-Key"] = self.token  # Compatible endpoints tend to read the older header.
        headers = {name: own.get(name.title(), omit) for name in self._stray_headers()}
        if "X-Api-Key" in own:
            headers["X-Api-Key"] = self.token
        return headers

    @property
    def usable(self) -> bool:
        return bool(self.key or not self.key_variable)

    @property
    def is_vendor(self) -> bool:
        return self.endpoint == _VENDORS[self.type][0]

    @property
    def wire(self) -> str:
        """The module `mcp_server.llm.<wire>_wire` speaks its format."""
        if self.type != "openai":
            return self.type
        if self.api:
            uses_responses = self.api == "responses"
        else:
            uses_responses = self.is_vendor or (self.base_url or "").endswith("/responses")
        return "responses" if uses_responses else "openai"

    def _stray_headers(self) -> list[str]:
        """Those that the SDK would add from variables meant for another address. They often hold a gateway's key."""
        prefix = self.type.upper()
        intended = self._environment.get(f"{prefix}_BASE_URL", "").strip().rstrip("/")
        if self.endpoint == self._endpoint_of(intended):
            return []
        lines = self._environment.get(f"{prefix}_CUSTOM_HEADERS", "").split("\n")
        names = [line.partition(":")[0].strip() for line in lines if ":" in line]
        if self.type == "openai" and not self.is_vendor:
            names += ["OpenAI-Organization", "OpenAI-Project"]
        return names

    @property
    def endpoint(self) -> str:
        return self._endpoint_of(self.base_url)

    def _endpoint_of(self, base_url: str | None) -> str:
        """The base URL as the SDK wants it, from a bare address, one ending in /v1, or the full path."""
        url = base_url or _VENDORS[self.type][0]
        if self.type == "anthropic":
            return url.removesuffix("/v1/messages").removesuffix("/v1")
        if url.endswith(("/chat/completions", "/responses")):
            return url.removesuffix("/chat/completions").removesuffix("/responses")
        if any(part[:1] == "v" and part[1:2].isdigit() for part in urlsplit(url).path.split("/")):
            return url
        return f"{url}/v1"

    @property
    def cards(self) -> list[ModelCard]:
        """Its models, with `model` first. An embeddings provider may have none."""
        cards = sorted(self.models, key=lambda card: card.name != self.model)
        if self.model and not (cards and cards[0].name == self.model):
            return [ModelCard(name=self.model), *cards]
        if not cards and self.type == "anthropic":
            return [ModelCard(name=name, cost=cost) for name, cost in _CLAUDE.items()]
        return cards


def declared(config: Config) -> list[Provider]:
    """Every provider, usable or not. With no table, the ANTHROPIC_* variables make one."""
    providers = _parse_tables(config)
    for provider in providers:
        provider._environment = config.environment
    return providers


def _parse_tables(config: Config) -> list[Provider]:
    tables = read_toml(config.path).get("providers", {})
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise MoorageError(
            "INVALID_ARGUMENT",
            f"{config.path}: each provider needs a table of its own.",
            "Put its settings under a heading such as [providers.main].",
        )
    if tables or not config.environment.get("ANTHROPIC_API_KEY", "").strip():
        return [
            parse(Provider, {**table, "name": name}, config.path, f"providers.{name}")
            for name, table in tables.items()
        ]
    table = {"name": "anthropic", "api_key_env": "ANTHROPIC_API_KEY"}
    if config.environment.get("ANTHROPIC_BASE_URL"):
        table["base_url"] = config.environment["ANTHROPIC_BASE_URL"]
    try:
        return [Provider.model_validate(table)]
    except ValueError:
        raise MoorageError(
            "INVALID_ARGUMENT",
            "ANTHROPIC_BASE_URL is not a plain http:// or https:// URL.",
            "Correct it, or unset it.",
        ) from None


def configured(config: Config) -> list[Provider]:
    """The providers that can be called from this process. It imports no SDK and sends nothing."""
    return [provider for provider in declared(config) if provider.usable]


def none_usable(config: Config) -> MoorageError:
    reasons = []
    for provider in declared(config):
        if provider.usable:
            reasons.append(f"{provider.name} names no model")
        else:
            reasons.append(f"{provider.name} needs ${provider.key_variable}")
    message = "No model provider is configured."
    if reasons:
        message = f"No model provider can be used: {'; '.join(reasons)}."
    return MoorageError(
        "NO_PROVIDER",
        message,
        "Set ANTHROPIC_API_KEY in the environment that starts Moorage, or add a [providers.NAME] table to "
        f'{config.path} with type ("anthropic" or "openai"), base_url, model and api_key_env.',
    )
