"""What the common loaders make of a `.env` file. The format has no standard, and they disagree.

To Node's dotenv `TOKEN=abc#d` is `abc`, and to a shell `abc#d`. Nothing says which loader a project uses, so a
*reading* is any name and value that one of them would set: python-dotenv, Node's, Ruby's, Compose or a shell.
"""

import io
import re
import shlex
from collections.abc import Iterator

Reading = tuple[str, str]

LONGEST_EXPANDED = 16 * 1024
"""A few variables that each name the one before twice would otherwise fill the memory."""

_ASSIGNMENT = re.compile(r"^[ \t]*+(?:export[ \t]++)?(?P<name>[\w.-]++)[ \t]*+[=:][ \t]*+(?P<rest>.*+)", re.M)
_QUOTED = re.compile(r"""(?P<quote>["'`])(?P<inside>(?:\\.|(?!(?P=quote))[^\\])*+)(?P=quote)""", re.S)
_SHELL_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.S)
_BEFORE_SHELL_ASSIGNMENTS = ("export", "readonly", "declare", "typeset", "local", "-x", "then", "else")
_REFERENCE = re.compile(
    r"\$\$|\\\$|\$(?P<bare>[A-Za-z_]\w*+)|\$\{(?P<braced>\w++)(?::?[-=](?P<default>[^${}]*+))?\}"
)


def every_reading(text: str) -> list[Reading]:
    """Each one once, both as it is written and with its references to other variables expanded."""
    readings: list[Reading] = []
    for loader in (_as_python_dotenv, _as_node_ruby_and_compose, _as_a_shell):
        variables: dict[str, str] = {}
        for name, value in loader(text):
            expanded = _expanded(value, variables)
            variables[name] = expanded
            readings += [(name, value), (name, expanded)]
    return [(name, value) for name, value in dict.fromkeys(readings) if value]


def _as_python_dotenv(text: str) -> Iterator[Reading]:
    from dotenv.parser import parse_stream

    for binding in parse_stream(io.StringIO(text)):
        if binding.key and binding.value and not binding.value.startswith("# "):
            yield binding.key, binding.value


def _as_node_ruby_and_compose(text: str) -> Iterator[Reading]:
    """Every line is tried, also one inside a quoted value: loaders differ on where a stray quote ends."""
    for line in _ASSIGNMENT.finditer(text):
        quoted = _QUOTED.match(text, line.start("rest"))
        if quoted:
            written = quoted["inside"]
            yield line["name"], written.replace("\\n", "\n").replace("\\r", "\r")  # Node.
        else:
            written = line["rest"].partition("#")[0].strip()
            if written:
                yield line["name"], line["rest"].partition(" #")[0].strip()  # Compose.
        yield line["name"], re.sub(r"\\([^$])", r"\1", written)  # Ruby.
        yield line["name"], written


def _as_a_shell(text: str) -> Iterator[Reading]:
    for line in text.replace("\\\n", "").split("\n"):
        for command in _shell_commands(line):
            words = [word for word in command if word not in _BEFORE_SHELL_ASSIGNMENTS]
            assignments = [match for match in map(_SHELL_ASSIGNMENT.fullmatch, words) if match]
            # `PASSWORD=correct horse` runs `horse`, and sets nothing.
            if len(assignments) == len(words):
                yield from ((match[1], match[2]) for match in assignments)


def _shell_commands(line: str) -> list[list[str]]:
    """The words of each command on a line, as far as it is valid."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=";&")
    lexer.whitespace_split = True
    lexer.commenters = ""  # It would take a `#` inside a word for a comment, which a shell does not.
    commands: list[list[str]] = [[]]
    try:
        for word in lexer:
            if word.startswith("#"):
                break
            if word in (";", "&&"):
                commands.append([])
            else:
                commands[-1].append(word)
    except ValueError:  # A quote that stays open. The other loaders read such values across lines.
        commands.pop()
    return commands


def _expanded(value: str, variables: dict[str, str]) -> str:
    """`$$` is Compose's way to write a dollar, and `\\$` that of the others."""
    pieces = []
    length = 0
    position = 0
    for reference in _REFERENCE.finditer(value):
        name = reference["bare"] or reference["braced"]
        replacement = "$"
        if name:
            replacement = variables.get(name) or reference["default"] or ""
        length += len(replacement)
        # In `$HOME/secrets`, the value is mostly what the file does not say, and the rest is no secret.
        begins_unknown = reference.start() == 0 and not replacement
        if begins_unknown or length > LONGEST_EXPANDED:
            return ""
        pieces += [value[position : reference.start()], replacement]
        position = reference.end()
    return "".join([*pieces, value[position:]])
