"""A small store of the kind that a team really keeps, with questions for it. Model-written and model-labelled."""

# Title, content, and questions that the entry answers.
NOTES = [
    (
        "Redis times out during deploys",
        "The old pods keep their connections while the new ones start, so maxclients is reached. Set "
        "the pool size to 10 and close it on SIGTERM.",
        ["why redis timeout yesterday", "too many redis connections when we roll out"],
    ),
    (
        "Blank page after a production build",
        "Vite's base must be /app/ because nginx serves the bundle from a subfolder. Otherwise the "
        "assets return 404.",
        ["site shows a blank page in prod but works locally", "js assets 404 behind nginx"],
    ),
    (
        "Use pnpm, not npm",
        "The lockfile is pnpm-lock.yaml. Running npm install creates a second lockfile and breaks CI.",
        ["which package manager does this repo use, npm?", "how do I install dependencies"],
    ),
    (
        "Migrations must be reversible",
        "Every Alembic migration needs a downgrade. Add a column as nullable first, backfill it, then "
        "add the constraint.",
        ["I need to add a NOT NULL column to the users table", "rules for writing database migrations"],
    ),
    (
        "Flaky checkout test",
        "test_checkout_total depends on the timezone. Freeze the clock with time-machine rather than retrying.",
        ["checkout test fails randomly", "test only fails around midnight, timezone problem?"],
    ),
    (
        "pre-commit hook rewrites files",
        "ruff format runs in the hook and changes the staged files, so the first commit fails. Stage "
        "them again and commit.",
        ["git commit keeps failing because of a hook", "precommit modified my files"],
    ),
    (
        "Node 20.11.1 is required",
        "Older versions lack import.meta.dirname. Run nvm use before building.",
        ["node 20.11", "import.meta.dirname is undefined"],
    ),
    (
        "Money is stored in cents",
        "Never use floats for prices. Amounts are integers in the smallest currency unit, and are "
        "formatted only in the UI.",
        ["how should I store a price", "rounding errors in currency amounts"],
    ),
    (
        "Docker image is killed with exit code 137",
        "The JVM ignores the container's memory limit. Set MaxRAMPercentage to 75.",
        ["container exits with 137", "java service out of memory in docker"],
    ),
    (
        "CORS errors from the API in development",
        "Use the dev server's proxy for /api. Don't add a wildcard origin to the backend.",
        ["browser blocks my request: cors", "Access-Control-Allow-Origin missing when calling the api"],
    ),
    (
        "Stripe webhooks need the raw body",
        "Signature verification fails if express.json() has parsed the request. Mount express.raw() on "
        "that route first.",
        ["stripe signature verification failed", "add a handler for payment webhooks"],
    ),
    (
        "N+1 queries in the orders list",
        "Use select_related for the customer and prefetch_related for the items. The test asserts the "
        "query count.",
        ["orders page is slow", "django makes hundreds of queries for one list"],
    ),
    (
        "Logs are structured",
        "Log with structlog and key-value pairs. Never log email addresses or tokens.",
        ["what logging library should I use", "can I write the user's email to the log"],
    ),
    (
        "Terraform state lock is stuck",
        "A cancelled pipeline leaves the DynamoDB lock behind. Check that nobody is applying, then run "
        "terraform force-unlock.",
        ["Error acquiring the state lock", "terraform apply hangs"],
    ),
    (
        "Feature flags are removed within a month",
        "Each flag has an owner and an expiry date in flags.yaml. CI fails on an expired flag.",
        ["adding a new feature flag", "ci complains that a flag has expired"],
    ),
    (
        "Components live in src/app/ui",
        "One component for each file, with its test beside it. No default exports.",
        ["where do I put a new react component", "src/app"],
    ),
    (
        "We can't build on Apple silicon without Rosetta",
        "grpcio has no arm64 wheel at our pinned version. Set GRPC_PYTHON_BUILD_SYSTEM_OPENSSL=1.",
        ["can't build", "pip install grpcio fails on my M1 mac"],
    ),
    (
        "Celery tasks must be idempotent",
        "The broker redelivers a task after the visibility timeout, so it may run twice. Pass ids, not objects.",
        ["background task ran twice", "duplicate emails sent by celery worker"],
    ),
    (
        "JWT refresh races between tabs",
        "Two tabs refresh the token at once, and rotation logs the user out. Take a Web Lock around refreshToken.",
        ["users get logged out randomly with several tabs open", "refresh token rotation bug"],
    ),
    (
        "Releases are cut from tags",
        "Push a tag such as v1.4.0 on main. The pipeline publishes the package and writes the changelog.",
        ["how do I release a new version", "who updates the changelog"],
    ),
    (
        "上线之后页面出现白屏",
        "原因是 CDN 缓存了旧的 index.html，引用的脚本已经被删除。发布时要刷新缓存。",
        ["白屏", "部署后页面白屏怎么排查"],
    ),
    (
        "升级webpack之后构建失败",
        "webpack 5 不再自动提供 Node 模块的 polyfill，需要在 resolve.fallback 里配置。",
        ["webpack", "为什么构建失败了"],
    ),
    (
        "数据库连接池耗尽",
        "事务里调用了外部接口，连接长时间不释放。把网络请求移到事务外面。",
        ["连接池满了怎么办", "数据库连接不释放"],
    ),
    ("提交信息使用英文祈使句", "标题不超过五十个字符，正文说明修改的原因。", ["提交信息应该怎么写"]),
]

# Developers' questions that no entry answers, though most share a word with one.
UNANSWERED = [
    "how do I center a div",
    "rust borrow checker error in a closure",
    "kafka consumer lag keeps growing",
    "generate a pdf invoice from html",
    "graphql schema stitching",
    "why is my regex so slow",
    "set up ssh keys for a new laptop",
    "dark mode for the settings page",
    "parse a csv file with quoted commas",
    "android emulator will not start",
    "write a unit test for the sorting function",
    "websocket reconnect with backoff",
    "rename a git branch",
    "elasticsearch mapping conflict",
    "resize uploaded images",
    "translate the footer into German",
    "线程死锁如何避免",
    "正则表达式匹配不到换行",
    "如何给函数添加类型注解",
    "内存泄漏怎么定位",
]
