"""The scripted model provider, which the tests share with the examples."""

from examples.scripted_model import KEY, Reply, Request, ScriptedModel, cut, fail, stall, use

__all__ = ["KEY", "Reply", "Request", "ScriptedModel", "cut", "fail", "stall", "use"]
