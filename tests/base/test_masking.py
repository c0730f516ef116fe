import pytest

from mcp_server.base.masking import is_secret_name, mask_text

TOKEN = "ghp_" + "a1" * 18


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("postgres://me:hunter2@db/x", "postgres://me:***@db/x"),
        ("redis://:p@ss@cache", "redis://:***@cache"),
        ("API_KEY=abc123 make", "API_KEY=*** make"),
        ("run --password='two words'", "run --password='***'"),
        ('{"accessToken": "abc123"}', '{"accessToken": "***"}'),
        ("URL=https://x/y?token=abc123&page=2", "URL=https://x/y?token=***&page=2"),
        (f"use {TOKEN}.", "use ***."),
        ("Authorization: Bearer abcdef0123456789abcd", "Authorization: Bearer ***"),
        ("-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY----- after", "*** after"),
    ],
)
def test_secrets_are_masked(text, masked):
    assert mask_text(text) == mask_text(masked) == masked


@pytest.mark.parametrize(
    "text",
    [
        "TOKEN=$GITHUB_TOKEN make",
        "postgres://me:${PASSWORD}@db",
        "http://localhost:3000/@vite/client",
        "git@github.com:me/repo.git",
        "max_tokens=4096 tokenizer=fast",
        "if token == other: the password is wrong",
        "PASSWORD_FILE=/run/secret",
    ],
)
def test_ordinary_text_is_kept(text):
    assert mask_text(text) == text


def test_which_names_are_secret():
    assert all(
        map(
            is_secret_name,
            [
                "AWS_SECRET_ACCESS_KEY",
                "PGPASSWORD",
                "npm_token",
                "apiKey",
                "STRIPE_KEY",
                "NGROK_AUTHTOKEN",
                "PGPASS",
                "GITHUB_AUTH",
            ],
        )
    )
    assert not any(
        map(is_secret_name, ["PWD", "OLDPWD", "PATH", "GIT_AUTHOR_NAME", "SSH_AUTH_SOCK", "tokenBudget"])
    )
