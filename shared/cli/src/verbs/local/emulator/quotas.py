"""The limits of an account: its quotas, its plan and its rate of calls. ministack lacks them, or has none."""

import json
from typing import Any
from urllib.parse import parse_qsl

import ministack.app
from fleet import ACCOUNT, FAULTS

AMPLE_VCPUS = 100_000
THROTTLED = (
    "<ErrorResponse><Error><Type>Sender</Type><Code>Throttling</Code><Message>Rate exceeded</Message></Error>"
    "</ErrorResponse>"
)

Response = tuple[int, dict[str, str], bytes]


def as_json(answer: dict[str, Any]) -> Response:
    return 200, {"Content-Type": "application/x-amz-json-1.1"}, json.dumps(answer).encode()


def quota(asked: dict[str, Any]) -> Response:
    is_zero = (FAULTS / f"no-quota.{asked['QuotaCode']}").exists()
    return as_json({"Quota": asked | {"Value": 0 if is_zero else AMPLE_VCPUS}})


def plan() -> Response:
    kind = "FREE" if (FAULTS / "free-plan").exists() else "PAID"
    return as_json({"accountId": ACCOUNT, "accountPlanType": kind, "accountPlanStatus": "ACTIVE"})


def is_throttled(action: str) -> bool:
    """The fault's text is the number of calls that are still to be refused."""
    fault = FAULTS / f"throttle.{action}"
    if not action.isalpha() or not fault.exists():
        return False
    left = int(fault.read_text().strip() or 1) - 1
    if left > 0:
        fault.write_text(str(left))
    else:
        fault.unlink()
    return True


def install() -> None:
    original = ministack.app._dispatch_service_request

    async def dispatch(method: str, path: str, headers: Any, body: bytes, query: Any, request_id: str) -> Any:
        target = headers.get("x-amz-target", "")
        if target.endswith(".GetServiceQuota"):
            return quota(json.loads(body))
        if target.endswith(".GetAccountPlanState"):
            return plan()
        if path.rstrip("/").endswith("/account-settings") and (FAULTS / "low-concurrency").exists():
            return as_json({"AccountLimit": {"ConcurrentExecutions": 10, "UnreservedConcurrentExecutions": 10}})
        is_form = "x-www-form-urlencoded" in headers.get("content-type", "")
        if is_form and is_throttled(dict(parse_qsl(body.decode(errors="replace"))).get("Action", "")):
            return 400, {"Content-Type": "text/xml"}, THROTTLED.encode()
        return await original(method, path, headers, body, query, request_id)

    ministack.app._dispatch_service_request = dispatch
