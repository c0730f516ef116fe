"""Docker and Podman, through the command line that they share. Each activity is one container, named for it."""

import csv
import io
import os
import re
import subprocess

from mcp_server.activities.environments.engine import (
    COMMAND,
    EXPORTS,
    HOME_LABEL,
    Json,
    Output,
    Refused,
    Seen,
    ask,
    complaint,
)


class Container:
    def __init__(self, plan: Json, report: Json, variables: dict[str, str]) -> None:
        self.plan, self.report, self.name = plan, report, plan["name"]
        self.program, self.variables = plan["engine"], variables
        if "context" in report:
            self.variables = {**variables, "DOCKER_CONTEXT": report["context"]}

    def _ask(self, *arguments: str) -> "subprocess.CompletedProcess[bytes]":
        return ask([self.program, *arguments], self.variables)

    def start(self) -> Output:
        # The user may switch to another context while this runs.
        follows_context = self.program == "docker" and "DOCKER_HOST" not in self.variables
        current = self._ask("context", "show").stdout.decode().strip() if follows_context else ""
        if context := self.plan["context"] or current:
            self.report["context"] = self.variables["DOCKER_CONTEXT"] = context
        # Apart from the start, so that a failure here proves that nothing ran. A pull shows in the log.
        created = subprocess.run(
            [self.program, "create", *self._options()],
            env=self.variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
        if created.returncode:
            raise Refused(f"{self.program} could not create the container.")
        argv = [
            self.program,
            "start",
            "--attach",
            *(["--interactive"] if self.plan["has_input"] else []),
            self.name,
        ]
        # A terminal's size and modes reach the container only if the client has the terminal itself.
        return Output(
            subprocess.Popen(
                argv, env=self.variables, stdout=None if self.plan["terminal"] else subprocess.PIPE
            )
        )

    def _options(self) -> list[str]:
        plan, user = self.plan, f"{os.getuid()}:{os.getgid()}"
        options = {
            "--name": plan["name"],
            "--label": f"{HOME_LABEL}={plan['home']}",
            "--workdir": plan["cwd"],
            "--user": user,
            "--userns": "keep-id" if self.program == "podman" and os.getuid() else None,
            "--cpus": plan["cpus"],
            "--memory": plan["memory"],
            "--network": None if plan["network"] else "none",
            "--security-opt": "no-new-privileges",
            "--entrypoint": "sh",
        }
        return [
            *("--init", f"--env={EXPORTS}", f"--env={COMMAND}"),
            *(f"{name}={value}" for name, value in options.items() if value),
            *(["--interactive"] if plan["has_input"] else []),
            *(["--tty"] if plan["terminal"] else []),
            *(f"--publish=127.0.0.1:{port}:{port}" for port in plan["ports"]),
            *(f"--mount={_mount(path, is_writable)}" for path, is_writable in plan["mounts"]),
            *("--", plan["image"], "-c", f'exec 2>&1; eval "${EXPORTS}"; eval "${COMMAND}"'),
        ]

    def observe(self) -> Seen:
        done = self._ask("container", "inspect", "--format={{.State.Status}} {{.State.ExitCode}}", self.name)
        if done.returncode:
            is_gone = re.search("no such (container|object)", complaint(done), re.IGNORECASE)
            return Seen("gone") if is_gone else Seen("unknown", note=complaint(done))
        status, code = done.stdout.decode().split()
        if status in ("exited", "stopped", "dead", "removing"):
            return Seen("ended", int(code))
        return Seen("running" if status in ("running", "paused", "stopping") else "waiting")

    def output(self, offset: int, *, follow: bool) -> Output:
        # What a terminal showed was not counted, so there only new output can be had.
        flags = [*(["--follow"] if follow else []), *(["--tail=0"] if self.plan["terminal"] else [])]
        argv, quiet = [self.program, "logs", *flags, self.name], subprocess.DEVNULL
        process = subprocess.Popen(
            argv, env=self.variables, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet
        )
        return Output(process, 0 if self.plan["terminal"] else offset)

    def run_inside(self, script: str) -> "subprocess.CompletedProcess[bytes]":
        return self._ask("exec", self.name, "sh", "-c", f'eval "${EXPORTS}"; {script}')

    def stop(self, *, force: bool) -> None:
        if force:
            self._ask("kill", self.name)
            return
        # As on this machine, every process gets the signal, and an interactive shell heeds only HUP.
        self.run_inside(f"kill -TERM -1{'; kill -HUP -1' if self.plan['terminal'] else ''}")

    def collect(self) -> list[str]:
        return []  # The worktree is mounted.

    def remove(self) -> None:
        self._ask("rm", "--force", "--volumes", self.name)

    def close(self) -> None:
        """It has no helpers."""


def _mount(path: str, is_writable: bool) -> str:
    """The option is a line of CSV, and a path may hold a comma."""
    line = io.StringIO()
    fields = ["type=bind", f"source={path}", f"target={path}", *([] if is_writable else ["readonly"])]
    csv.writer(line, lineterminator="").writerow(fields)
    return line.getvalue()
