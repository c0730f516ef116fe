"""Scripted agents for `do`, and the person who hands them tasks."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace

from examples.scripted_model import Reply, use
from tests.support.clients import eventually
from tests.support.repos import git

FOR_EVER = "for ever: "
"""Before a command that the agent runs again and again."""


@dataclass
class Says:
    """An attempt in which the agent runs nothing."""

    reply: str | Reply


class Crew:
    """A model's script. For each task, by its title: what its agent does in answer to each message, in turn.

    An attempt is a shell command, or `Says`. The last one answers all later messages too.
    """

    def __init__(self):
        self.attempts = {}
        self.heard = defaultdict(list)
        """By title, the messages that its agent has had."""
        self._has_run = set()

    def __call__(self, request):
        title = re.search(r"Your task: (.*)", "\n".join(request.user_texts))
        if title is None or not request.tools:  # An extraction of lessons, or a program's own chore.
            return "[]"
        messages = self.messages_in(request)
        self.heard[title[1]] = messages
        attempts = self.attempts[title[1]]
        attempt = attempts[min(len(messages), len(attempts)) - 1]
        if isinstance(attempt, Says):
            return attempt.reply
        key = (title[1], len(messages))
        if key in self._has_run and not attempt.startswith(FOR_EVER):
            return "It is done, and all the tests pass."
        self._has_run.add(key)
        return replace(self.command(attempt.removeprefix(FOR_EVER)), input_tokens=1000)

    def messages_in(self, request):
        """A runner adds words of its own, and may join several messages in one."""
        beginnings = (
            "Your task: |The check failed on|Your work conflicts with|Your worktree holds no|You have changed nothing"
            "|These files hold conflict|Nothing was committed|A commit of yours|The person who reviews"
            "|You were interrupted|Your work must be|Git is "
        )
        text = "\n".join(request.user_texts)
        return re.split(f"(?m)^(?={beginnings})", text[text.index("Your task: ") :])[1:]

    def command(self, command):
        return use("activity_start", command=command, waitSeconds=45)


class Backlog:
    def __init__(self, person, repo, crew, **options):
        self.person = person
        self.repo = repo
        self.crew = crew
        self.options = options

    def add(self, title, *attempts, **fields):
        self.crew.attempts[title] = attempts
        return self.person.call("task.create", title=title, **fields)["task"]["id"]

    def start(self, *task_ids, **options):
        return self.person.call("task.run", taskIds=list(task_ids), **self.options, **options)

    def do(self, *task_ids, **options):
        """The first task, once no worker has any of them."""
        self.start(*task_ids, **options)
        return self.settled(*task_ids)["tasks"][0]

    def settled(self, *task_ids):
        def when_no_worker_runs():
            runs = self.person.call("task.runs", taskIds=list(task_ids))
            return runs["state"] != "running" and runs

        return eventually(when_no_worker_runs, 120)

    def get(self, task_id):
        return self.person.call("task.get", taskId=task_id)["task"]

    def await_stage(self, task_id, stage):
        eventually(lambda: self.get(task_id)["run"]["stage"] == stage, 60)
        return self.get(task_id)

    def on_main(self, path):
        return git(self.repo, "show", f"main:{path}", check=False)

    def worktree(self, task):
        """None once it has gone."""
        folder = self.repo.with_name(f"{self.repo.name}.worktrees") / task["run"]["branch"]
        return folder if folder.exists() else None
