"""Text that is a secret by its shape alone. This module imports nothing, so that a keeper can use it too."""

MASK = "***"

PREFIXED_TOKENS = {
    "sk-": r"(?=[\w-]{0,200}[0-9A-Z])[\w-]{20,}+",
    "sk_live_": r"\w{16,}+",
    "sk_test_": r"\w{16,}+",
    "rk_live_": r"\w{16,}+",
    "rk_test_": r"\w{16,}+",
    "whsec_": r"[A-Za-z0-9]{24,}+",
    **{f"gh{kind}_": r"\w{30,}+" for kind in "pousr"},
    "github_pat_": r"\w{30,}+",
    "glpat-": r"[\w-]{20,}+",
    **{f"xox{kind}-": r"[\w-]{10,}+" for kind in "abprs"},
    "AKIA": r"[0-9A-Z]{16}",
    "AIza": r"[\w-]{35}",
    "npm_": r"[A-Za-z0-9]{30,}+",
    "hf_": r"[A-Za-z0-9]{30,}+",
    "pypi-AgE": r"[\w-]{50,}+",
    "eyJ": r"[\w-]{10,}+\.[\w-]{10,}+\.[\w-]{10,}+",
}
"""How each vendor's token begins, and the pattern for the rest of it."""

TOKEN = r"(?<![\w-])(?:" + "|".join(start + rest for start, rest in PREFIXED_TOKENS.items()) + ")"

PRIVATE_KEY_MARK = "PRIVATE KEY"
_LINE_BREAKS = r"(?:[ \t]{0,8}+(?:\r?\n|\\r|\\n))++[-+> \t]{0,40}"
_KEY_LINE = r"""(?:Proc-Type|DEK-Info|Version|Comment): [^\r\n\\]{1,200}+|[A-Za-z0-9+/=]++(?=[\r\n\\"']|$)"""
PRIVATE_KEY = (
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    rf"(?:{_LINE_BREAKS}(?:{_KEY_LINE})| [A-Za-z0-9+/=]{{40,}}+)++"
    rf"(?:(?:{_LINE_BREAKS}| [A-Za-z0-9+/=]{{0,40}}+ ?)-----END [A-Z ]{{0,20}}PRIVATE KEY(?: BLOCK)?-----)?"
)
"""A PEM header followed by key material. Prose that only names the header does not match."""
