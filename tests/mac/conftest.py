from tests.workspaces.conftest import agent, tree  # noqa: F401
