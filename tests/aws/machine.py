"""A machine's first boot, in a folder, against stand-ins on loopback for instance metadata, S3 and Auto Scaling.

The scripts get no variable but those of their units, and name the real hosts. Their only way out is a `curl` that
sends every connection to a stand-in.
"""

import hashlib
import json
import re
import shlex
import shutil
import ssl
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import botocore.session
import trustme
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cloudformation import AGENT_KEY, BUCKET, Stack

INSTANCE = "i-0123456789abcdef0"
KEYS = {"AccessKeyId": "ASIAEXAMPLE", "SecretAccessKey": "dummy/secret+key", "Token": "dummy+session/token=="}
AGENT = b'#!/bin/sh\necho "agent $*"\n'
REAL_TOOLS = ["bash", "cat", "chmod", "mkdir", "mv"]
# These would change this machine, or take time. They only leave their words in `commands`.
NOTED_TOOLS = ["id", "useradd", "systemctl", "iptables", "sleep"]
SESSION = botocore.session.get_session()

Answer = tuple[int, bytes]


def signature_fault(request: AWSRequest, service: str, region: str) -> str | None:
    """Why AWS would refuse the request, going by the signature that botocore makes of it."""
    pattern = r"AWS4-HMAC-SHA256 Credential=(\S+), SignedHeaders=(\S+), Signature=(\w+)"
    proof = re.fullmatch(pattern, request.headers.get("authorization", ""))
    if not proof:
        return "it is not signed"
    names = proof[2].split(";")
    if unsigned := {name.lower() for name in request.headers if re.match("host|x-amz-", name, re.I)} - set(names):
        return f"these headers are not signed: {sorted(unsigned)}"
    if request.headers.get("x-amz-security-token") != KEYS["Token"]:
        return "the session token is wrong"
    payload = hashlib.sha256(request.data).hexdigest()
    if request.headers.get("x-amz-content-sha256", None if service == "s3" else payload) != payload:
        return "the payload's hash is wrong"
    signed = AWSRequest(request.method, request.url, {name: request.headers[name] for name in names}, request.data)
    signed.context["timestamp"] = request.headers["x-amz-date"]
    keys = Credentials(KEYS["AccessKeyId"], KEYS["SecretAccessKey"])
    signer = (S3SigV4Auth if service == "s3" else SigV4Auth)(keys, service, region)
    expected = signer.signature(signer.string_to_sign(signed, signer.canonical_request(signed)), signed)
    return None if (proof[1], proof[3]) == (signer.scope(signed), expected) else "the signature differs"


class Aws:
    """What the machine meets. Each of the lists holds the next answers, and its last one stays."""

    def __init__(self, stack: Stack) -> None:
        self.stack = stack
        resolver = SESSION._get_internal_component("endpoint_resolver")
        self.hosts = {resolver.construct_endpoint(s, stack.region)["hostname"]: s for s in ("s3", "autoscaling")}
        self.target_states: list[Answer] = [(200, b"InService")]
        self.hook: list[Answer] = [(200, b"<CompleteLifecycleActionResponse/>")]
        self.agent: list[Answer] = [(200, AGENT)]
        # As IAM sees them: an action and its resource.
        self.calls: list[tuple[str, str]] = []
        self.refusals: list[str] = []

    def answer(self, request: AWSRequest) -> Answer:
        scheme, _, host, path = request.url.split("/", 3)
        if (scheme, host) == ("http:", "169.254.169.254"):
            return self.metadata(request, path)
        service = self.hosts.get(host) if scheme == "https:" else None
        fault = signature_fault(request, service, self.stack.region) if service else "AWS has no such endpoint"
        if not fault and (service, request.method, path) == ("s3", "GET", f"{BUCKET}/{AGENT_KEY}"):
            self.calls.append(("s3:GetObject", f"arn:{self.stack.partition}:s3:::{path}"))
            return next_of(self.agent)
        if not fault and (service, request.method, path) == ("autoscaling", "POST", ""):
            return self.auto_scaling(dict(parse_qsl(request.data.decode())))
        self.refusals.append(f"{request.url}: {fault or 'there is no such call'}")
        return 403, b""

    def metadata(self, request: AWSRequest, path: str) -> Answer:
        if (request.method, path) == ("PUT", "latest/api/token"):
            return (200, b"token") if "x-aws-ec2-metadata-token-ttl-seconds" in request.headers else (400, b"")
        if request.headers.get("x-aws-ec2-metadata-token") != "token":
            return 401, b""
        match path.removeprefix("latest/meta-data/"):
            case "instance-id":
                return 200, INSTANCE.encode()
            case "iam/security-credentials/":
                return 200, b"worker"
            case "iam/security-credentials/worker":
                return 200, json.dumps({"Code": "Success", **KEYS}, indent=2, separators=(",", " : ")).encode()
            case "autoscaling/target-lifecycle-state":
                return next_of(self.target_states)
        return 404, b""

    def auto_scaling(self, form: dict[str, str]) -> Answer:
        group = self.stack.properties("Group")["AutoScalingGroupName"]
        expected = {
            "Action": "CompleteLifecycleAction",
            "Version": SESSION.get_service_model("autoscaling").api_version,
            "AutoScalingGroupName": group,
            "LifecycleHookName": self.stack.properties("WarmHook")["LifecycleHookName"],
            "LifecycleActionResult": "CONTINUE",
            "InstanceId": INSTANCE,
        }
        if form != expected:
            self.refusals.append(f"Auto Scaling was sent {form}")
            return 400, b""
        arn = self.stack.arn("autoscaling", f"autoScalingGroup:1-2-3:autoScalingGroupName/{group}")
        self.calls.append((f"autoscaling:{form['Action']}", arn))
        return next_of(self.hook)


def next_of(answers: list[Answer]) -> Answer:
    return answers.pop(0) if len(answers) > 1 else answers[0]


@contextmanager
def serve(aws: Aws, tls: ssl.SSLContext | None) -> Iterator[int]:
    class Handler(BaseHTTPRequestHandler):
        def respond(self) -> None:
            url = f"{'https' if tls else 'http'}://{self.headers['host']}{self.path}"
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, answer = aws.answer(AWSRequest(self.command, url, dict(self.headers), body))
            self.send_response(status)
            self.send_header("content-length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        do_GET = do_PUT = do_POST = respond

        def log_message(self, *_: Any) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


class Machine:
    def __init__(self, root: Path, aws: Aws) -> None:
        self.root, self.aws = root, aws
        for folder in ["bin", "usr/local/bin", "usr/local/sbin", "etc/systemd/system"]:
            (root / folder).mkdir(parents=True)
        for tool in REAL_TOOLS:
            program = shutil.which(tool)
            assert program, f"there is no {tool}"
            (root / "bin" / tool).symlink_to(program)
        for tool in NOTED_TOOLS:
            self.install(tool, f'echo {tool} "$*" >>{root}/commands')
        self.install_noting_arguments("python3", [sys.executable])

    def install(self, name: str, script: str) -> None:
        (self.root / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.root / "bin" / name).chmod(0o755)

    def install_noting_arguments(self, name: str, command: list[str]) -> None:
        self.install(name, f'echo {name} "$*" >>{self.root}/commands\nexec {shlex.join(command)} "$@"')

    def commands(self) -> str:
        return (self.root / "commands").read_text()

    def run(self, command: list[str], variables: dict[str, str]) -> subprocess.CompletedProcess[str]:
        variables = variables | {"PATH": str(self.root / "bin")}
        return subprocess.run(command, env=variables, cwd=self.root, capture_output=True, text=True, timeout=300)

    def run_user_data(self) -> None:
        script = self.aws.stack.properties("LaunchTemplate")["LaunchTemplateData"]["UserData"]
        assert len(script.encode()) <= 16_384, "EC2 takes no more user data"
        self.install("user-data", "")
        (self.root / "bin/user-data").write_text(re.sub("/usr/local/|/etc/", rf"{self.root}\g<0>", script))
        ran = self.run(["user-data"], {})
        assert ran.returncode == 0, ran.stderr

    def units(self) -> list[str]:
        return re.findall(r"^systemctl enable --now .*?(\S+)\.service$", self.commands(), re.M)

    def start(self, unit: str) -> subprocess.CompletedProcess[str]:
        """As systemd would, once."""
        assert unit in self.units()
        text = (self.root / f"etc/systemd/system/{unit}.service").read_text()
        [command] = re.findall(r"^ExecStart=(.*)", text, re.M)
        return self.run(command.split(), dict(re.findall(r"^Environment=(\w+)=(.*)", text, re.M)))


@contextmanager
def boot(stack: Stack, root: Path, curl: str = "curl") -> Iterator[Machine]:
    """Runs the user data. At the end, AWS must have refused nothing."""
    program = shutil.which(curl)
    assert program, f"there is no {curl}"
    aws, authority, tls = Aws(stack), trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(*aws.hosts).configure_cert(tls)
    machine = Machine(root, aws)
    authority.cert_pem.write_to_path(str(root / "authority.pem"))
    with serve(aws, None) as plain, serve(aws, tls) as secure:
        # The first rule that fits counts, and the second fits any host and port.
        detours = ["--connect-to", f":443:127.0.0.1:{secure}", "--connect-to", f"::127.0.0.1:{plain}"]
        machine.install_noting_arguments("curl", [program, "-q", *detours, "--cacert", str(root / "authority.pem")])
        machine.run_user_data()
        yield machine
    assert not aws.refusals, aws.refusals
