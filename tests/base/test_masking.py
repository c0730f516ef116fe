import pytest

from mcp_server.base.secrets import Secrets, is_secret_name

mask_text = Secrets().mask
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
        ("password: hunter2", "password: ***"),
        ("db:\r\n  password: swordfish\r\n", "db:\r\n  password: ***\r\n"),
        ("+  password: correct-horse-battery # prod", "+  password: *** # prod"),
        ("aws_secret_access_key = wJalrXUtnFEMI/K7MDENG/bPxRfiCY", "aws_secret_access_key = ***"),
        ("[client]\npassword = swordfish\n", "[client]\npassword = ***\n"),
        ("curl -H 'X-Api-Key: abcd1234efgh' localhost", "curl -H 'X-Api-Key: ***' localhost"),
        ("Log in with password: hunter22 first.", "Log in with password: *** first."),
        ("//registry.example/:_authToken=abcdef123456", "//registry.example/:_authToken=***"),
        ("config['secret'] = 'abc123def'", "config['secret'] = '***'"),
        (":password => 'abc123def'", ":password => '***'"),
        ("Authorization: Basic bWU6aHVudGVyMg==", "Authorization: Basic ***"),
        ("+-----BEGIN RSA PRIVATE KEY-----\n+MIIE\n+abc=\n+-----END RSA PRIVATE KEY-----\n+x", "+***\n+x"),
        (r'"k": "-----BEGIN PRIVATE KEY-----\nMIIE\n-----END PRIVATE KEY-----\n"', r'"k": "***\n"'),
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
        "Client(token=get_token(request)) and then retry",
        "Client(token=token, password=args.password, api_key=key)",
        "def login(password: str, token: Optional[str] = None, private_key: Ed25519PrivateKey): ...",
        "token = self.session.token\npassword = request.form['password']\nself.password = password\n",
        "token = response\nconst options = {\n  token: accessToken\n}",
        'rows.sort(sort_key="created_at", cache_key="by-name")',
        "A key starts with -----BEGIN RSA PRIVATE KEY----- and ends with -----END RSA PRIVATE KEY-----, always.",
        "The file must begin with\n-----BEGIN PRIVATE KEY-----\nor the parser fails, with no message.",
        "About the token: rotate it monthly. Password: required",
        '"token": "The token was not found"',
        'echo "token=" ; rm a ; echo "done"',
        "git switch sk-add-the-login-page-and-tests",
        "密码 password: 请联系管理员获取",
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
