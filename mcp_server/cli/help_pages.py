"""The lists of commands in `--help`, and what `moorage` alone prints outside a project."""

import sys
from typing import Any

from typer.core import TyperGroup

SECTIONS = {
    "Every day": ("status", "do", "new", "diff", "sync", "land", "undo"),
    "Set up": ("init", "install", "doctor", "demo", "shell-init", "providers", "notify"),
    "Answer what waits for you": ("approvals", "approve", "deny", "agree", "console"),
    "Worktrees": ("worktrees", "path", "note", "check", "cleanup", "forget"),
    "Saved work": ("checkpoint", "checkpoints", "restore", "rescues"),
    "Services and commands": ("up", "down", "run", "ps", "logs", "stop", "history", "settle"),
    "Agents and plans": ("agent", "task", "project", "idea", "workflow", "loop", "knowledge"),
    "For programs": ("serve", "call"),
}

MEANT_BY = {
    "add": "new",
    "create": "new",
    "delete": "cleanup",
    "list": "worktrees",
    "ls": "worktrees",
    "merge": "land",
    "rebase": "sync",
    "remove": "cleanup",
    "rm": "cleanup",
}
"""For a word that git and other tools use, the command to suggest. The nearest in spelling may do the opposite."""

OUTSIDE_A_PROJECT = """\
Moorage is a safe place for coding agents to work.
This folder is in no project. In a git repository, `moorage` shows its status.

  moorage demo      See it at work on a throwaway repository.
  moorage install   Connect your coding agent.
  moorage --help    List every command."""


class WholeDescriptions(TyperGroup):
    """Lists each command with the first sentence of its help, wrapped and never cut off."""

    def sections(self, names: list[str]) -> dict[str, list[str]]:
        return {"Commands": names}

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        names = [name for name, command in self.commands.items() if not command.hidden]
        width = max(map(len, names), default=0)
        for heading, members in self.sections(names).items():
            rows = [
                (name.ljust(width), self.commands[name].get_short_help_str(sys.maxsize)) for name in members
            ]
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)


class InSections(WholeDescriptions):
    """The top list. A command that `SECTIONS` lacks comes last."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        word = args[0]
        if word in MEANT_BY and not ctx.resilient_parsing:
            ctx.fail(f"No such command {word!r}. Did you mean {MEANT_BY[word]!r}?")
        return super().resolve_command(ctx, args)

    def sections(self, names: list[str]) -> dict[str, list[str]]:
        sections = {}
        for heading, members in SECTIONS.items():
            sections[heading] = [name for name in members if name in names]
        placed = {name for members in SECTIONS.values() for name in members}
        sections["Other"] = [name for name in names if name not in placed]
        return sections
