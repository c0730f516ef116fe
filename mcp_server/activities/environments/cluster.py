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
    options,
    read_from,
)

_WORK = (
    "until [ -e /moorage/go ]; do sleep 0.05; done; sh /moorage/run >>/moorage/log 2>&1 </dev/null; "
    "code=$?; echo $code >/moorage/code; mv /moorage/code /moorage/exit; exit $code"
)
_IDLE = "trap exit TERM; while :; do sleep 3600 & wait; done"
_HOPELESS = ("InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError")
_PASSING = ("Operation cannot be fulfilled", "status unknown for quota", "error looking up service account")
"""Why a pod may be turned down once and made a moment later: a race for a quota, or a namespace that is new."""
_REFUSALS = ("is forbidden", "is invalid", "denied")
_NO_ANSWER = "The cluster does not say how it is."
_DAY = 86_400
_ORDINARY_USER = 1000


class Cluster:
    def __init__(self, folder: str, plan: Json, report: Json, variables: dict[str, str]) -> None:
        self.folder = folder
        self.plan = plan
        self.report = report
        self.variables = variables
        self._forwarder: subprocess.Popen[bytes] | None = None
        self._follower: subprocess.Popen[bytes] | None = None
        self._has_pod_finished = False

    def _kubectl(self, *arguments: str) -> list[str]:
        chosen = {
            "context": self.report.get("context"),
            "namespace": self.report.get("namespace") or self.plan["namespace"],
        }
        return ["kubectl", *options(chosen), *arguments]

    def _ask(self, *arguments: str, stdin: bytes = b"") -> "subprocess.CompletedProcess[bytes]":
        return ask(self._kubectl(*arguments), self.variables, stdin)

    def _exec(self, container: str, script: str, *flags: str) -> list[str]:
        return self._kubectl(
            "exec", *flags, self.report["pod"], f"--container={container}", "--", "sh", "-c", script
        )

    def _run_in(self, container: str, script: str) -> "subprocess.CompletedProcess[bytes]":
        return ask(self._exec(container, script), self.variables)

    def start(self) -> None:
        # The user may switch to another cluster while this runs.
        current = self.plan["context"] or self._ask("config", "current-context").stdout.decode().strip()
        self.report["context"] = current
        engine.write(self.folder, engine.REPORT, self.report)
        pod_spec = _pod_spec(self.plan)
        if self._violates_pod_security(pod_spec):
            pod_spec = _restricted(pod_spec)
        created = self._ask(
            "create",
            "--filename=-",
            "--output=jsonpath={.metadata.namespace}",
            stdin=json.dumps(_job(self.plan, pod_spec)).encode(),
        )
        if created.returncode:
            raise Refused(complaint(created))
        self.report["namespace"] = created.stdout.decode()

    def _violates_pod_security(self, pod_spec: Json) -> bool:
        """Pod Security turns down pods, and never their Job, so a pod is tried in a dry run."""
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": self.plan["name"]}, "spec": pod_spec}
        tried = self._ask(
            "create", "--filename=-", "--dry-run=server", "--validate=false", stdin=json.dumps(pod).encode()
        )
        return b"violates PodSecurity" in tried.stderr

    def observe(self) -> Seen:
        code = self._code_after_output_ended()
        if code is not None:
            return Seen("ended", code)
        listed = self._ask("get", "pods", f"--selector=job-name={self.plan['name']}", "--output=json")
        if listed.returncode:
            return Seen("unknown", note=_NO_ANSWER, quote=complaint(listed))
        pods = json.loads(listed.stdout)["items"]
        if not pods:
            return self._without_a_pod()
        self.report["pod"] = pods[0]["metadata"]["name"]
        self._has_pod_finished = pods[0]["status"].get("phase") in ("Succeeded", "Failed")
        seen = _state_of(pods[0])
        if seen.state == "running":
            if not self.report.get("is_sent"):
                self._send()
            self._forward_ports()
        return seen

    def _code_after_output_ended(self) -> int | None:
        """The pod's status would tell the same, a second later."""
        if self._follower is None or self._follower.poll() != 0:
            return None
        self._follower = None
        code = self._run_in("files", "cat /moorage/exit").stdout.strip()
        if not code.isdigit():
            return None
        return int(code)

    def _without_a_pod(self) -> Seen:
        if "pod" in self.report:
            return Seen("gone")
        job = self._ask("get", "job", self.plan["name"], "--ignore-not-found", "--output=name")
        if job.returncode:
            return Seen("unknown", note=_NO_ANSWER, quote=complaint(job))
        if job.stdout.strip():
            return self._why_no_pod()
        return Seen("gone")

    def _why_no_pod(self) -> Seen:
        """A Job whose pod is turned down tries again for ever, and says so only in events."""
        about = f"involvedObject.kind=Job,involvedObject.name={self.plan['name']},reason=FailedCreate"
        listed = self._ask("get", "events", f"--field-selector={about}", "--output=json")
        if listed.returncode:
            note = "Its Job has no pod yet, and the events that would say why cannot be read."
            return Seen("waiting", note=note, quote=complaint(listed))
        why = ""
        for event in json.loads(listed.stdout)["items"]:
            why = event.get("message", "")
            if any(words in why for words in _REFUSALS) and not any(words in why for words in _PASSING):
                raise Refused(f"The cluster refused its pod. {why}")
        return Seen("waiting", note="Its Job has no pod yet.", quote=why)

    def _send(self) -> None:
        if COMMAND not in self.variables:  # An earlier driver had the command, and may have sent it.
            if b"absent" in self._run_in("files", "[ -e /moorage/go ] || echo absent").stdout:
                raise Refused("Its keeper was lost before the command had been sent.")
            return
        # A file's time comes from a clock that may be a tick behind.
        self.report["sent_at"] = time.time() - 0.01
        engine.write(self.folder, engine.REPORT, self.report)
        exports = f"{self.variables[EXPORTS]}\ncd {shlex.quote(self.plan['cwd'])}\n"
        # `go` comes last, so the command cannot start on half a snapshot.
        own_files = {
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
                transfer.send(receiver.stdin, self.plan, own_files)
        if receiver.returncode:
            raise Refused(
                "The worktree could not be sent into the pod. Its image needs sh, tar, tail and sleep."
            )
        self.report["is_sent"] = True

    def _forward_ports(self) -> None:
        """The forwarder ends whenever a connection finds nothing listening, so it is started again at each look."""
        if not self.plan["ports"]:
            return
        if self._forwarder and self._forwarder.poll() is None:
            return
        ports = map(str, self.plan["ports"])
        argv = self._kubectl("port-forward", "--address=127.0.0.1", self.report["pod"], *ports)
        quiet = subprocess.DEVNULL
        self._forwarder = subprocess.Popen(argv, env=self.variables, stdin=quiet, stdout=quiet, stderr=quiet)

    def output(self, offset: int, *, follow: bool) -> Output:
        script = f"tail -c +{offset + 1} /moorage/log"
        if follow:
            script = f"tail -f -c +{offset + 1} /moorage/log & until [ -e /moorage/exit ]; do sleep 0.05; done; kill $!"
        self._follower = read_from(self._exec("files", script), self.variables)
        return Output(self._follower)

    def run_inside(self, script: str) -> "subprocess.CompletedProcess[bytes]":
        return ask(
            self._exec("work", "sh", "--stdin"), self.variables, f". /moorage/exports\n{script}\n".encode()
        )

    def stop(self, *, force: bool) -> None:
        signal_name = "KILL" if force else "TERM"
        self._run_in("work", f"kill -{signal_name} -1")

    def collect(self) -> list[str] | None:
        wanted = transfer.wanted(self.plan)
        if not wanted:
            return []
        # An absent path is no failure: the command may have failed before it wrote that.
        script = f'cd /; set --; for path in {shlex.join(wanted)}; do [ -e "$path" ] && set -- "$@" "$path"; done; '
        script += '[ $# = 0 ] || tar -cf - "$@"'
        with read_from(self._exec("files", script), self.variables) as sender:
            assert isinstance(sender.stdout, io.BufferedReader)
            remarks = transfer.receive(
                sender.stdout, self.plan, self.report["sent_at"], f"{self.folder}/collected"
            )
        if sender.returncode:
            return None
        return remarks

    def remove(self) -> None:
        self._ask(
            "delete", "job", self.plan["name"], "--ignore-not-found", "--wait=false", "--cascade=background"
        )

    def remove_in_a_day(self) -> bool:
        """`files` never ends, so only a deadline finishes the Job. That counts from the Job's start."""
        if self._has_pod_finished:
            return True  # Its time to live is running.
        age = int(time.time() - self.report["began"])
        patch = json.dumps({"spec": {"activeDeadlineSeconds": age + _DAY, "ttlSecondsAfterFinished": 0}})
        return self._ask("patch", "job", self.plan["name"], f"--patch={patch}").returncode == 0

    def close(self) -> None:
        if self._forwarder:
            self._forwarder.kill()


def _job(plan: Json, pod_spec: Json) -> Json:
    labels = {HOME_LABEL: plan["home"]}
    spec = {
        "backoffLimit": 0,
        "ttlSecondsAfterFinished": _DAY,
        "template": {"metadata": {"labels": labels}, "spec": pod_spec},
    }
    if plan["timeout"]:  # Only a backstop: it deletes the pod with its output.
        spec["activeDeadlineSeconds"] = int(plan["timeout"]) + 3600
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": plan["name"], "labels": labels},
        "spec": spec,
    }


def _pod_spec(plan: Json) -> Json:
    shared = ["/moorage", plan["root"]]
    if plan["scratch"]:
        shared.append(plan["scratch"])
    if plan.get("reports"):
        shared.append(plan["reports"])
    mounts = [{"name": f"shared-{number}", "mountPath": path} for number, path in enumerate(shared)]
    limits = {}
    if plan["cpus"]:
        limits["cpu"] = str(plan["cpus"])
    if plan["memory"]:
        limits["memory"] = str(plan["memory"])

    def container(name: str, script: str, resources: Json) -> Json:
        return {
            "name": name,
            "image": plan["image"],
            "command": ["sh", "-c", script],
            "volumeMounts": mounts,
            "resources": resources,
        }

    return {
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
        "volumes": [{"name": mount["name"], "emptyDir": {}} for mount in mounts],
        "containers": [
            container("work", _WORK, {"limits": limits}),
            container("files", _IDLE, {"requests": {"cpu": "10m", "memory": "16Mi"}}),
        ],
    }


def _restricted(pod_spec: Json) -> Json:
    """As the `restricted` Pod Security Standard wants it. Elsewhere an image keeps its own user, often root."""
    security = {
        "runAsNonRoot": True,
        "runAsUser": _ORDINARY_USER,
        "runAsGroup": _ORDINARY_USER,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    containers = [{**container, "securityContext": security} for container in pod_spec["containers"]]
    return {**pod_spec, "containers": containers}


def _state_of(pod: Json) -> Seen:
    status = pod["status"]
    states = {container["name"]: container["state"] for container in status.get("containerStatuses", ())}
    work = states.get("work", {})
    if "terminated" in work:
        # These two reasons say no more than the exit code does.
        reason = work["terminated"].get("reason", "").replace("Error", "").replace("Completed", "")
        return Seen("ended", work["terminated"]["exitCode"], reason)
    if status["phase"] == "Failed":
        return Seen("gone", quote=status.get("message", ""))
    if len(states) < 2 or not all("running" in state for state in states.values()):
        return _waiting(work.get("waiting", {}), status)
    node = pod["spec"]["nodeName"]
    if _is_cut_off(status):
        return Seen("unknown", note=f"The cluster has lost contact with its node, {node}.")
    return Seen("running", note=f"It runs on the node {node}.")


def _waiting(waiting: Json, status: Json) -> Seen:
    cause = _condition(status, "PodScheduled", "False") or waiting
    reason = cause.get("reason", "")  # One of Kubernetes's fixed names.
    message = cause.get("message", "")
    if reason in _HOPELESS:
        raise Refused(f"{reason} {message}")
    if reason in ("", "ContainerCreating") and not message:
        return Seen("waiting")
    return Seen("waiting", note=f"Its pod waits: {reason or 'Pending'}.", quote=message)


def _is_cut_off(status: Json) -> bool:
    """A pod on a node that is cut off stays `Running`. The control plane only marks it as not ready."""
    if _condition(status, "Ready", "True"):
        return False
    return all(container["ready"] for container in status["containerStatuses"])


def _condition(status: Json, kind: str, value: str) -> Json | None:
    conditions: list[Json] = status.get("conditions", [])
    for condition in conditions:
        if condition["type"] == kind and condition["status"] == value:
            return condition
    return None
