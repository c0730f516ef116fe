"""The scripts of a `package.json`, and what each of them runs."""

import re

from mcp_server.workspaces.creation.drafting.project import Folder, table_at

MANIFEST = "package.json"
CALL_OF_A_SCRIPT = re.compile(r"\b(?:npm|pnpm|yarn|bun)(?: run(?:-script)?)? ([\w:.-]+)")


def scripts_of(folder: Folder) -> dict[str, str]:
    return {name: str(script) for name, script in table_at(folder.table(MANIFEST), "scripts").items()}


def all_that_it_runs(scripts: dict[str, str], name: str) -> str:
    """A script's text, with that of the scripts that run before it, after it and from it."""
    return "\n".join(scripts[key] for key in names_that_it_runs(scripts, name))


def names_that_it_runs(scripts: dict[str, str], name: str) -> list[str]:
    """A script's name, with those of the scripts that run before it, after it and from it."""
    names = [name]
    run = []
    for reached in names:
        keys = [key for key in (f"pre{reached}", reached, f"post{reached}") if key in scripts]
        run += keys
        own = [scripts[key] for key in keys]
        # `run-s` and its like take scripts' names as plain words.
        words = re.findall(r"[\w:.-]+", " ".join(own))
        names += [
            word
            for word in dict.fromkeys(words)
            if word in scripts and word not in names and _calls(own, word)
        ]
    return run


def _calls(texts: list[str], name: str) -> bool:
    text = "\n".join(texts)
    return name in CALL_OF_A_SCRIPT.findall(text) or bool(
        re.search(r"\b(?:run-[sp]|npm-run-all|concurrently)\b", text)
    )
