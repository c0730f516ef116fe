"""The steps that are never drafted. A drafted command runs unasked, in every worktree and before every landing."""

import re

from mcp_server.base.secrets import is_secret_name

_PUBLISHES = r"""
    \b(?:publish|(?<!migrate\ )deploy|twine|semantic-release|goreleaser|release-it|codecov|coveralls|codeclimate)\b
    | \b(?:git|docker|podman|gem|helm)\s+push\b | \b(?:gh|glab)\s+(?:release|pr|api)\b
    | (?:^|[\s;&|(])(?:ssh|scp|rsync|kubectl|terraform|aws|gcloud|az|heroku|flyctl|vercel|netlify|firebase)\s
"""
_WRITES_OUTSIDE = r"""
    \b(?:apt|apt-get|brew|choco|yum|dnf|apk|snap|pipx|rustup)\s | \b(?:cargo|go|gem|uv\s+tool)\s+install\b
    | \b(?:install|i|add|config|link)\s(?:[^;&|\n]*\s)?(?:-g|--global|--user|--system)(?:\s|$)
    | \byarn\s+global\b | \bmake\s+install\b | \$\{?GITHUB_(?:ENV|PATH|OUTPUT|STEP_SUMMARY)
    | (?:>>?\s*|\b(?:rm|cp|mv|ln|mkdir|touch|tee|chmod|install|cd)\s(?:[^;&|\n]*\s)?)
      ["']?(?:/(?!dev/(?:null|std))|~|\$\{?HOME\b|\$\(HOME\)|\.\./\.\.)
"""
_REASONS = {
    r"\$\{\{": "it holds `${{`, which only CI fills in",
    r"\b(?:sudo|doas)\b": "it needs sudo",
    r"\b(?:curl|wget)\b[^\n]*\|(?!\|) | [<$]\(\s*(?:curl|wget)\b": "it pipes a download",
    _PUBLISHES: "it publishes or deploys",
    _WRITES_OUTSIDE: "it writes outside the checkout",
}
_VARIABLE = re.compile(r"\$[{(]?(\w+)")


def reason_against(script: str) -> str | None:
    """Why this shell text is not drafted. None if nothing in it is known to be unsafe."""
    for line in script.splitlines():
        if len(line) > 4000:  # The patterns take more than linear time.
            return "it is too long to judge"
    for pattern, reason in _REASONS.items():
        if re.search(pattern, script, re.VERBOSE | re.MULTILINE):
            return reason
    if any(map(is_secret_name, _VARIABLE.findall(script))):
        return "it needs a secret"
    return None
