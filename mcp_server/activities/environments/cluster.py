"""Kubernetes, through `kubectl`. Each activity is one Job, named for it.

Its pod has two containers that share the files. `work` waits until the snapshot, the variables and the command have
been sent in, so none of those is in the Job's spec. `files` idles, and outlives `work`, so that results can be read.
Output goes to a file rather than to the kubelet, whose rotation would lose some, and is read from any byte on.
"""

import io
import json
import shlex
import subprocess
import time
from contextlib import suppress

from mcp_server.activities.environments import engine, transfer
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

_WORK = (
    "until [ -e /moorage/go ]; do sleep 0.05; done; sh /moorage/run >>/moorage/log 2>&1 </dev/null; "
    "code=$?; echo $code >/moorage/code; mv /moorage/code /moorage/exit; exit $code"
)
_IDLE = "trap exit TERM; while :; do sleep 3600 & wait; done"
_HOPELESS = ("InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError")


class Cluster:
    def __init__(self, folder: str, plan: Json, report: Json, variables: dict[str, str]) -> None:
        self.folder, self.plan, self.report, self.variables = folder, plan, report, variables
        self._forwarder: subprocess.Popen[bytes] | None = None
        self._follower: subprocess.Popen[bytes] | None = None

    def _kubectl(self, *arguments: str) -> list[str]:
        chosen = {
            "context": self.report.get("context"),
            "namespace": self.report.get("namespace") or self.plan["namespace"],
        }
        return ["kubectl", *(f"--{name}={value}" for name, value in chosen.items() if value), *arguments]

    def _ask(self, *arguments: str, stdin: bytes = b"") -> "subprocess.CompletedProcess[bytes]":
        return ask(self._kubectl(*arguments), self.variables, stdin)

    def _exec(self, container: str, script: str, *flags: str) -> list[str]:
        return self._kubectl(
            "exec", *flags, self.report["pod"], f"--container={container}", "--", "sh", "-c", script
        )

    def start(self) -> None:
        # The user may switch to another cluster while this runs.
        current = self.plan["context"] or self._ask("config", "current-context").stdout.decode().strip()
        self.report["context"] = current
        engine.write(self.folder, engine.REPORT, self.report)
        created = self._ask(
            "create",
            "--filename=-",
            "--output=jsonpath={.metadata.namespace}",
            stdin=json.dumps(self._job()).encode(),
        )
        if created.returncode:
            raise Refused(complaint(created))
        self.report["namespace"] = created.stdout.decode()

    def _job(self) -> Json:
        plan = self.plan
        shared = ["/moorage", plan["root"], *filter(None, [plan["scratch"]])]
        mounts = [{"name": f"shared-{number}", "mountPath": path} for number, path in enumerate(shared)]
        limits = {
            name: str(value) for name, value in (("cpu", plan["cpus"]), ("memory", plan["memory"])) if value
        }
        small = {"requests": {"cpu": "10m", "memory": "16Mi"}}
        pod = {
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": 1,
            # A node that is cut off may come back with the result, so its pod is not evicted.
            "tolerations": [
                {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute"}
                for key in ("unreachable", "not-ready")
            ],
            "topologySpreadConstraints": [
                {
                    "maxSkew": 1,
                    "topologyKey": "kubernetes.io/hostname",
                    "whenUnsatisfiable": "ScheduleAnyway",
                    "labelSelector": {"matchLabels": {HOME_LABEL: plan["home"]}},
                }
            ],
            "volumes": [{"name": each["name"], "emptyDir": {}} for each in mounts],
            "containers": [
                {
                    "name": name,
                    "image": plan["image"],
                    "command": ["sh", "-c", script],
                    "volumeMounts": mounts,
                    "resources": resources,
                }
                for name, script, resources in (("work", _WORK, {"limits": limits}), ("files", _IDLE, small))
            ],
        }
        labels = {"labels": {HOME_LABEL: plan["home"]}}
        spec = {
            "backoffLimit": 0,
            "ttlSecondsAfterFinished": 86_400,
            "template": {"metadata": labels, "spec": pod},
        }
        if plan["timeout"]:  # Only a backstop: it deletes the pod with its output.
            spec["activeDeadlineSeconds"] = int(plan["timeout"]) + 3600
        return {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": plan["name"], **labels},
            "spec": spec,
        }

    def observe(self) -> Seen:
        if (
            self._follower and self._follower.poll() == 0
        ):  # The pod's status would tell the same, a second later.
            self._follower = None
            if (
                code := ask(self._exec("files", "cat /moorage/exit"), self.variables).stdout.strip()
            ).isdigit():
                return Seen("ended", int(code))
        listed = self._ask("get", "pods", f"--selector=job-name={self.plan['name']}", "--output=json")
        if listed.returncode:
            return Seen("unknown", note=complaint(listed))
        pods = json.loads(listed.stdout)["items"]
        if not pods:
            return Seen("gone") if "pod" in self.report else self._without_a_pod()
        pod = pods[0]
        self.report["pod"], status = pod["metadata"]["name"], pod["status"]
        states = {each["name"]: each["state"] for each in status.get("containerStatuses", ())}
        if "terminated" in (work := states.get("work", {})):
            return Seen(
                "ended",
                work["terminated"]["exitCode"],
                work["terminated"].get("reason", "").replace("Error", "").replace("Completed", ""),
            )
        if status["phase"] == "Failed":
            return Seen("gone", note=status.get("message", ""))
        if len(states) < 2 or not all("running" in each for each in states.values()):
            return self._waiting(work.get("waiting", {}), status)
        if why := self._why_out_of_reach(pod):
            return Seen("unknown", note=why)
        if not self.report.get("is_sent"):
            self._send()
        self._forward_ports()
        return Seen("running", note=f"It runs on the node {pod['spec']['nodeName']}.")

    def _without_a_pod(self) -> Seen:
        job = self._ask("get", "job", self.plan["name"], "--ignore-not-found", "--output=name")
        if job.returncode:
            return Seen("unknown", note=complaint(job))
        return Seen("waiting", note="Its Job has no pod yet.") if job.stdout.strip() else Seen("gone")

    def _waiting(self, waiting: Json, status: Json) -> Seen:
        unscheduled = (
            each
            for each in status.get("conditions", ())
            if (each["type"], each["status"]) == ("PodScheduled", "False")
        )
        cause = next(unscheduled, waiting)
        why = " ".join(filter(None, (cause.get("reason"), cause.get("message"))))
        if cause.get("reason") in _HOPELESS:
            raise Refused(why)
        return Seen("waiting", note="" if why == "ContainerCreating" else why[:400])

    def _why_out_of_reach(self, pod: Json) -> str | None:
        """A pod on a node that is cut off stays `Running`. The control plane only marks it as not ready."""
        is_ready = any(
            (each["type"], each["status"]) == ("Ready", "True") for each in pod["status"]["conditions"]
        )
        if is_ready or not all(each["ready"] for each in pod["status"]["containerStatuses"]):
            return None
        return f"The cluster has lost contact with its node, {pod['spec']['nodeName']}."

    def _send(self) -> None:
        if COMMAND not in self.variables:  # An earlier driver had the command, and may have sent it.
            if (
                b"absent"
                in ask(self._exec("files", "[ -e /moorage/go ] || echo absent"), self.variables).stdout
            ):
                raise Refused("Its keeper was lost before the command had been sent.")
            return
        self.report["sent_at"] = (
            time.time() - 0.01
        )  # A file's time comes from a clock that may be a tick behind.
        engine.write(self.folder, engine.REPORT, self.report)
        exports = f"{self.variables[EXPORTS]}\ncd {shlex.quote(self.plan['cwd'])}\n"
        # `go` comes last, so the command cannot start on half a snapshot.
        own = {
            "exports": exports,
            "run": f". /moorage/exports\n{self.variables[COMMAND]}\n",
            "log": "",
            "go": "",
        }
        argv = self._exec("files", "tar -xf - -C /", "--stdin")
        with (
            subprocess.Popen(argv, env=self.variables, stdin=subprocess.PIPE) as receiver,
            suppress(BrokenPipeError),
        ):
            assert receiver.stdin
            with receiver.stdin:
                transfer.send(receiver.stdin, self.plan, own)
        if receiver.returncode:
            raise Refused(
                "The worktree could not be sent into the pod. Its image needs sh, tar, tail and sleep."
            )
        self.report["is_sent"] = True

    def _forward_ports(self) -> None:
        """The forwarder ends whenever a connection finds nothing listening, so it is started again at each look."""
        if self.plan["ports"] and (self._forwarder is None or self._forwarder.poll() is not None):
            argv = self._kubectl(
                "port-forward", "--address=127.0.0.1", self.report["pod"], *map(str, self.plan["ports"])
            )
            quiet = subprocess.DEVNULL
            self._forwarder = subprocess.Popen(
                argv, env=self.variables, stdin=quiet, stdout=quiet, stderr=quiet
            )

    def output(self, offset: int, *, follow: bool) -> Output:
        script = f"tail -c +{offset + 1} /moorage/log"
        if follow:
            script = f"tail -f -c +{offset + 1} /moorage/log & until [ -e /moorage/exit ]; do sleep 0.05; done; kill $!"
        quiet = subprocess.DEVNULL
        self._follower = subprocess.Popen(
            self._exec("files", script), env=self.variables, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet
        )
        return Output(self._follower)

    def run_inside(self, script: str) -> "subprocess.CompletedProcess[bytes]":
        return ask(
            self._exec("work", "sh", "--stdin"), self.variables, f". /moorage/exports\n{script}\n".encode()
        )

    def stop(self, *, force: bool) -> None:
        ask(self._exec("work", f"kill -{'KILL' if force else 'TERM'} -1"), self.variables)

    def collect(self) -> list[str] | None:
        wanted = transfer.wanted(self.plan)
        if not wanted:
            return []
        # An absent path is no failure: the command may have failed before it wrote that.
        script = f'cd /; set --; for path in {shlex.join(wanted)}; do [ -e "$path" ] && set -- "$@" "$path"; done; '
        script += '[ $# = 0 ] || tar -cf - "$@"'
        quiet = subprocess.DEVNULL
        with subprocess.Popen(
            self._exec("files", script), env=self.variables, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet
        ) as sender:
            assert isinstance(sender.stdout, io.BufferedReader)
            remarks = transfer.receive(
                sender.stdout, self.plan, self.report["sent_at"], f"{self.folder}/collected"
            )
        return None if sender.returncode else remarks

    def remove(self) -> None:
        self._ask(
            "delete", "job", self.plan["name"], "--ignore-not-found", "--wait=false", "--cascade=background"
        )

    def close(self) -> None:
        if self._forwarder:
            self._forwarder.kill()
