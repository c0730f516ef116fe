"""The `[knowledge]` table of config.toml."""

from typing import Literal

from pydantic import Field

from mcp_server.base.config import Config, Settings


class KnowledgeSettings(Settings):
    auto_inject: bool = True
    """Put matching entries into hosted agents' prompts, DevLoop's briefs and failed activities' results."""
    auto_extract: bool = True
    """Propose candidates from a hosted agent's conversation."""
    trigger_mode: Literal["on_complete", "on_idle", "manual_only"] = "on_complete"
    min_messages: int = Field(4, ge=0)
    idle_timeout_ms: int = Field(30_000, ge=0)
    stale_after_days: int = Field(90, ge=0)
    """A published entry unused for this long is suggested for archiving."""
    vector_enabled: bool = False
    embedding_model: str = Field("Xenova/all-MiniLM-L6-v2", min_length=1)
    """A hub name or a folder; with `embedding_provider`, that provider's name for a model."""
    embedding_provider: str | None = None
    min_similarity: float = Field(0.5, gt=0, le=1)
    """The cosine at which meaning alone makes a match in a large store. Its scale depends on the model."""

    @property
    def uses_vectors(self) -> bool:
        """Naming a provider switches vectors on, unless `vector_enabled` says otherwise."""
        if "vector_enabled" in self.model_fields_set:
            return self.vector_enabled
        return self.embedding_provider is not None


def load(config: Config) -> KnowledgeSettings:
    return config.table("knowledge", KnowledgeSettings)
