"""Setting the real OpenCode up for a scripted model."""

import json

from examples.scripted_model import KEY


def environment(model):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{model.url}/v1", "apiKey": KEY},
        "models": {name: {"limit": {"context": 200_000, "output": 8000}} for name in ("scripted", "other")},
    }
    config = {"provider": {"scripted": provider}, "model": "scripted/scripted", "autoupdate": False}
    return {
        "OPENCODE_CONFIG_CONTENT": json.dumps(config),
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
        "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
        "npm_config_offline": "true",
    }
