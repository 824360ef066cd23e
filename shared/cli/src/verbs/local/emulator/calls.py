"""Watches every API call and every run of a function, to record it or to crash its caller when asked to."""

import json
import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import ministack.app
from fleet import FAULTS
from ministack.core.router import extract_access_key_id
from ministack.services import lambda_svc, sts

# Nothing is recorded until someone creates this file.
CALLS = Path("calls.jsonl")
original_dispatch = ministack.app._dispatch_service_request
original_execute = lambda_svc._execute_function


def record(began: float, **call: Any) -> None:
    with CALLS.open("ab", buffering=0) as file:
        file.write(json.dumps({"at": began, "seconds": time.time() - began, **call}).encode() + b"\n")


def crash_if_asked(caller: str, action: str) -> None:
    """Kills a function between a call's effect and its answer, which is the worst moment."""
    function = caller.rsplit("-", 1)[-1]
    fault = FAULTS / f"crash.{function}"
    if fault.exists() and action.startswith(fault.read_text().strip()):
        fault.unlink()
        for pid in os.listdir(f"functions/{function}"):
            # Process ids are used again, so each is checked to be still of this stack.
            with suppress(OSError):
                if Path(f"/proc/{pid}/cwd").readlink().is_relative_to(Path.cwd()):
                    os.kill(int(pid), signal.SIGKILL)


async def dispatch(method: str, path: str, headers: Any, body: bytes, query: Any, request_id: str) -> Any:
    began = time.time()
    status, _, answer = response = await original_dispatch(method, path, headers, body, query, request_id)
    caller = sts._sessions.get(extract_access_key_id(headers, query), {}).get("Arn", "root").rsplit("/", 1)[-1]
    target = headers.get("x-amz-target", "")
    is_form = "x-www-form-urlencoded" in headers.get("content-type", "")
    action = dict(parse_qsl(body.decode(errors="replace"))).get("Action") if is_form else target.rsplit(".", 1)[-1]
    action = action or path.rsplit("/", 1)[-1]
    if CALLS.exists():
        is_table = target.startswith("DynamoDB_")
        record(
            began,
            caller=caller,
            action=action,
            denied=status in (400, 403) and b"is not authorized to perform" in answer,
            request=json.loads(body) if is_table else None,
            response_bytes=len(answer) if is_table else 0,
        )
    crash_if_asked(caller, action)
    return response


def execute(function: Any, *arguments: Any, **options: Any) -> Any:
    began = time.time()
    result = original_execute(function, *arguments, **options)
    if CALLS.exists():
        record(began, caller=function["config"]["FunctionName"], action="Run")
    return result


def install() -> None:
    ministack.app._dispatch_service_request = dispatch
    lambda_svc._execute_function = execute
