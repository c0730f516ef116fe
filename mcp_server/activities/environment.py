"""The environment that a command inherits."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from mcp_server.base.git import REDIRECTING
from mcp_server.base.secrets import is_secret_name

_WITHHELD_PREFIXES = ("ANTHROPIC_", "OPENAI_", "CLAUDE", "MOORAGE_SESSION")
_MODEL_VENDORS = (
    *("AWS_BEARER_TOKEN_BEDROCK", "AZURE_OPENAI_", "CODEX_", "COHERE_", "CURSOR_", "DASHSCOPE_", "DEEPSEEK_"),
    *("FIREWORKS_", "GEMINI_", "GOOGLE_API_KEY", "GROQ_", "MISTRAL_", "MOONSHOT_", "OPENROUTER_"),
    *("PERPLEXITY_", "TOGETHER_", "XAI_", "ZHIPU"),
)
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT")
_DEFAULTS = {"PYTHONUNBUFFERED": "1", "PAGER": "cat", "GIT_PAGER": "cat"}


def without_keys(
    inherited: Mapping[str, str], provider_keys: set[str], passed: Iterable[str]
) -> dict[str, str]:
    """No model key, no client's token, and nothing that points git at another checkout."""

    def withheld(name: str) -> bool:
        vendors = name.startswith(_MODEL_VENDORS) and is_secret_name(name)
        return vendors or name in provider_keys or name in REDIRECTING or name.startswith(_WITHHELD_PREFIXES)

    return {**_DEFAULTS, **{n: v for n, v in inherited.items() if n in passed or not withheld(n)}}


def without_other_checkouts(environment: dict[str, str], root: Path, others: list[Path]) -> dict[str, str]:
    """Drop the search paths that lead into another checkout, so that a worktree runs its own code."""
    roots = sorted((f"{folder}/" for folder in (root, *others)), key=len, reverse=True)

    def foreign(entry: str) -> bool:
        real = f"{os.path.realpath(entry)}/" if os.path.isabs(entry) else ""
        return next((folder for folder in roots if real.startswith(folder)), f"{root}/") != f"{root}/"

    cleaned = dict(environment)
    for name in _SEARCH_PATHS if others else ():
        if name in cleaned:
            cleaned[name] = os.pathsep.join(e for e in cleaned[name].split(os.pathsep) if not foreign(e))
            if not cleaned[name]:
                del cleaned[name]
    return cleaned
