"""`moorage path`, `cd` and `shell-init`: going to a worktree in a shell."""

from typing import Literal

import typer

from mcp_server.base.errors import MoorageError
from mcp_server.cli.shared import (
    HERE,
    Root,
    person,
)
from mcp_server.cli.worktrees.names import (
    Name,
    chosen,
)

app = typer.Typer()


@app.command()
def path(name: Name = None, root: Root = HERE) -> None:
    """Print a worktree's folder. `moorage cd` uses it: see `moorage shell-init`."""
    with person(root) as me:
        print(chosen(me, name)["root"])


@app.command("cd", hidden=True)
def change_directory(name: Name = None) -> None:
    raise MoorageError(
        "INVALID_STATE",
        "Only your shell can change its own folder.",
        'Add eval "$(moorage shell-init bash)" to its start-up file, with zsh or fish for bash if need be.',
    )


_SH_FUNCTION = """moorage() {
    if [ "${1-}" = cd ]; then
        shift
        local folder
        folder="$(command moorage path "$@")" && cd -- "$folder"
    else
        command moorage "$@"
    fi
}"""
_FISH_FUNCTION = """function moorage
    if test "$argv[1]" = cd
        set -l folder (command moorage path $argv[2..]); and cd $folder
    else
        command moorage $argv
    end
end"""
_ZSH_COMPLETION_SYSTEM = "(( $+functions[compdef] )) || { autoload -Uz compinit && compinit; }"


@app.command("shell-init")
def shell_init(shell: Literal["bash", "zsh", "fish"]) -> None:
    """Print completion and `moorage cd NAME` for your shell: eval "$(moorage shell-init bash)"."""
    from typer._completion_shared import get_completion_script

    print(_FISH_FUNCTION if shell == "fish" else _SH_FUNCTION)
    print(_ZSH_COMPLETION_SYSTEM if shell == "zsh" else "")
    print(get_completion_script(prog_name="moorage", complete_var="_MOORAGE_COMPLETE", shell=shell))
