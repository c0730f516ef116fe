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
    options,
    read_from,
)


class Container:
    def __init__(self, plan: Json, report: Json, variables: dict[str, str]) -> None:
        self.plan = plan
        self.report = report
        self.name = plan["name"]
        self.program = plan["engine"]
        self.variables = variables
        if "context" in report:
            self.variables = {**variables, "DOCKER_CONTEXT": report["context"]}

    def _ask(self, *arguments: str) -> "subprocess.CompletedProcess[bytes]":
        return ask([self.program, *arguments], self.variables)

    def start(self) -> Output:
        self._pin_context()
        # Apart from the start, so that a failure here proves that nothing ran. A pull shows in the log.
        created = subprocess.run(
            [self.program, "create", *self._creation_arguments()],
            env=self.variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
        if created.returncode:
            raise Refused(f"{self.program} could not create the container.")
        argv = [self.program, "start", "--attach"]
        if self.plan["has_input"]:
            argv.append("--interactive")
        argv.append(self.name)
        # A terminal's size and modes reach the container only if the client has the terminal itself.
        stdout = None if self.plan["terminal"] else subprocess.PIPE
        return Output(subprocess.Popen(argv, env=self.variables, stdout=stdout))

    def _pin_context(self) -> None:
        """The user may switch to another context while this runs."""
        current = ""
        if self.program == "docker" and "DOCKER_HOST" not in self.variables:
            current = self._ask("context", "show").stdout.decode().strip()
        context = self.plan["context"] or current
        if context:
            self.report["context"] = context
            self.variables["DOCKER_CONTEXT"] = context

    def _creation_arguments(self) -> list[str]:
        plan = self.plan
        values = {
            "name": plan["name"],
            "label": f"{HOME_LABEL}={plan['home']}",
            "workdir": plan["cwd"],
            **self._as_the_caller(),
            "cpus": plan["cpus"],
            "memory": plan["memory"],
            "network": None if plan["network"] else "none",
            "entrypoint": "sh",
        }
        arguments = ["--init", f"--env={EXPORTS}", f"--env={COMMAND}", *options(values)]
        arguments.append("--security-opt=no-new-privileges")
        # SELinux keeps a labelled container from a person's files. The other cure, `:z`, would relabel them for good.
        arguments.append("--security-opt=label=disable")
        if plan["has_input"]:
            arguments.append("--interactive")
        if plan["terminal"]:
            arguments.append("--tty")
        arguments += [f"--publish=127.0.0.1:{port}:{port}" for port in plan["ports"]]
        arguments += [f"--mount={_mount(path, is_writable)}" for path, is_writable in plan["mounts"]]
        script = f'exec 2>&1; eval "${EXPORTS}"; eval "${COMMAND}"'
        return [*arguments, "--", plan["image"], "-c", script]

    def _as_the_caller(self) -> dict[str, str]:
        """The options that make the container's user, seen from this machine, the one who owns the worktree."""
        chosen = {"user": f"{os.getuid()}:{os.getgid()}"}
        if self.program == "podman":
            if os.getuid() != 0:
                chosen["userns"] = "keep-id"
            return chosen
        security = self._ask("info", "--format={{json .SecurityOptions}}").stdout
        if b'"name=rootless"' in security:  # Its root is the caller, and any other id is a stranger's.
            chosen["user"] = "0:0"
        elif b'"name=userns"' in security:  # Under `userns-remap`, every id is a stranger's.
            chosen["userns"] = "host"
        return chosen

    def observe(self) -> Seen:
        done = self._ask("container", "inspect", "--format={{.State.Status}} {{.State.ExitCode}}", self.name)
        if done.returncode:
            if re.search("no such (container|object)", complaint(done), re.IGNORECASE):
                return Seen("gone")
            return Seen("unknown", note=f"{self.program} does not say how it is.", quote=complaint(done))
        status, code = done.stdout.decode().split()
        if status in ("exited", "stopped", "dead", "removing"):
            return Seen("ended", int(code))
        if status in ("running", "paused", "stopping"):
            return Seen("running")
        return Seen("waiting")

    def output(self, offset: int, *, follow: bool) -> Output:
        argv = [self.program, "logs"]
        repeated = offset
        if follow:
            argv.append("--follow")
        if self.plan["terminal"]:  # What a terminal showed was not counted, so only new output can be had.
            argv.append("--tail=0")
            repeated = 0
        return Output(read_from([*argv, self.name], self.variables), repeated)

    def run_inside(self, script: str) -> "subprocess.CompletedProcess[bytes]":
        return self._ask("exec", self.name, "sh", "-c", f'eval "${EXPORTS}"; {script}')

    def stop(self, *, force: bool) -> None:
        if force:
            self._ask("kill", self.name)
            return
        # As on this machine, every process gets the signal, and an interactive shell heeds only HUP.
        script = "kill -TERM -1"
        if self.plan["terminal"]:
            script += "; kill -HUP -1"
        self.run_inside(script)

    def collect(self) -> list[str]:
        return []  # The worktree is mounted.

    def remove(self) -> None:
        self._ask("rm", "--force", "--volumes", self.name)

    def remove_in_a_day(self) -> bool:
        return False  # Neither engine has a timer.

    def close(self) -> None:
        """It has no helpers."""


def _mount(path: str, is_writable: bool) -> str:
    """The option is a line of CSV, and a path may hold a comma."""
    line = io.StringIO()
    fields = ["type=bind", f"source={path}", f"target={path}"]
    if not is_writable:
        fields.append("readonly")
    csv.writer(line, lineterminator="").writerow(fields)
    return line.getvalue()
