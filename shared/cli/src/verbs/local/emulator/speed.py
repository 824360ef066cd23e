"""Keeps ministack's cost for a call the same however long a queue or a partition is, as it is on AWS.

No answer changes, and every client gains alike.
"""

import gc
import threading
import time
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import pairwise
from typing import Any

from ministack.core import iam_evaluator
from ministack.services import dynamodb, lambda_svc, sqs

# A queue or a partition that is no longer than this is left to ministack.
SHORT = 100
SWEEP_SECONDS = 5
# A function is given no record that is older than two minutes.
STREAM_SECONDS = 150
POLL_GAP_SECONDS = 0.02

original_collect = sqs._collect_msgs
original_mappings = lambda_svc._iter_all_esms
original_parse_policy = iam_evaluator.parse_policy_document
original_query = dynamodb._query
original_remove = dynamodb._remove_item
original_set = dynamodb._set_item

# By the id of a long partition: the partition, which keeps that id its own, and its sort keys in order.
SORTED: dict[int, tuple[dict[str, Any], list[str]]] = {}
POLLER = threading.local()


def set_item(table: Any, pk: str, sk: str, item: Any) -> Any:
    old = original_set(table, pk, sk, item)
    if old is None and (kept := SORTED.get(id(table["items"][pk]))):
        insort(kept[1], sk)
    return old


def remove_item(table: Any, pk: str, sk: str) -> Any:
    kept = SORTED.get(id(table["items"].get(pk)))
    old = original_remove(table, pk, sk)
    if old is not None and kept:
        del kept[1][bisect_left(kept[1], sk)]
    return old


def one_page(partition: dict[str, Any], keys: Iterable[str], limit: int | None) -> Iterator[str]:
    """A little more than a page holds."""
    size = 0
    for count, key in enumerate(keys):
        if size > 1.5 * dynamodb._DDB_PAGE_SIZE_BYTES or (limit is not None and count > limit + 1):
            return
        size += sum(len(value.get("S", "")) for value in partition[key].values())
        yield key


def matching(request: Any, partition: dict[str, Any], keys: list[str]) -> tuple[int, int]:
    """The run of keys that the condition lets through. It gives one answer between any two of its values."""
    values, names = request["ExpressionAttributeValues"], request.get("ExpressionAttributeNames", {})
    edges = {find(keys, it["S"]) for it in values.values() if "S" in it for find in (bisect_left, bisect_right)}
    runs = [
        (low, high)
        for low, high in pairwise(sorted(edges | {0, len(keys)}))
        if dynamodb._evaluate_condition(request.get("KeyConditionExpression", ""), partition[keys[low]], values, names)
    ]
    return (runs[0][0], runs[-1][1]) if runs else (0, 0)


def query(request: Any) -> Any:
    """ministack looks at the whole partition, so it is shown only the page."""
    table = dynamodb._tables.get(request.get("TableName", ""))
    values = [value.get("S") for value in request.get("ExpressionAttributeValues", {}).values()]
    long = [pk for pk in values if table and len(table["items"].get(pk, ())) > SHORT]
    is_plain = "IndexName" not in request and "begins_with" not in request.get("KeyConditionExpression", "")
    if len(long) != 1 or not is_plain or dynamodb._get_attr_type(table, table["sk_name"]) != "S":
        return original_query(request)
    # The thread that removes expired items takes this lock too.
    with dynamodb._lock:
        partition = table["items"].get(long[0], {})
        if id(partition) not in SORTED:
            SORTED[id(partition)] = (partition, sorted(partition))
        keys = SORTED[id(partition)][1]
        try:
            low, high = matching(request, partition, keys)
        except ValueError:
            return original_query(request)
        start = request.get("ExclusiveStartKey", {}).get(table["sk_name"], {}).get("S")
        if request.get("ScanIndexForward", True):
            run = range(max(low, bisect_left(keys, start)) if start else low, high)
        else:
            run = range((min(high, bisect_right(keys, start)) if start else high) - 1, low - 1, -1)
        page = one_page(partition, map(keys.__getitem__, run), request.get("Limit"))
        table["items"][long[0]] = {key: partition[key] for key in page}
        try:
            return original_query(request)
        finally:
            table["items"][long[0]] = partition


def collect(queue: Any, count: int, visibility: int) -> Any:
    if queue["is_fifo"] or len(queue["messages"]) <= SHORT:
        return original_collect(queue, count, visibility)
    now, head = time.time(), []
    for message in queue["messages"]:
        if message.get("visible_at", 0) <= now:
            head.append(message)
            if len(head) == count:
                break
    return original_collect({**queue, "messages": head}, count, visibility)


def delete(queue: Any, handle: str) -> bool:
    """In place, since another thread may be adding a message. Those that have been received are at the front."""
    for place, message in enumerate(queue["messages"]):
        if message.get("receipt_handle") == handle:
            del queue["messages"][place]
            return True
    return False


def delete_for_lambda(url: str, handles: set[str]) -> None:
    with sqs._queues_lock:
        for handle in handles:
            delete(sqs._get_q(url), handle)


def deleting(action: str) -> Callable[[Any, str], Any]:
    """ministack checks the request and answers it, on a queue that holds only the messages that it names."""
    original = sqs._HANDLERS[action]

    def handle(request: Any, url: str) -> Any:
        queue = sqs._get_q(request.get("QueueUrl", url), "sqs:DeleteMessage")
        handles = {entry.get("ReceiptHandle") for entry in request.get("Entries", [request])} - {None}
        with sqs._queues_lock:
            messages = queue["messages"]
            named: list[Any] = []
            for message in messages:
                if len(named) == len(handles):
                    break
                if message.get("receipt_handle") in handles:
                    named.append(message)
            queue["messages"] = named
            try:
                answer = original(request, url)
            finally:
                queue["messages"] = messages
            for message in named:
                delete(queue, message["receipt_handle"])
            return answer

    return handle


def sparingly(sweep: Callable[[Any], None]) -> Callable[[Any], None]:
    """For what looks at every message at every receive, and then replaces the list that a send may be adding to."""
    last: dict[int, float] = {}

    def sweep_if_due(queue: Any) -> None:
        before = len(queue["messages"])
        if before > SHORT and time.time() < last.get(id(queue), 0) + SWEEP_SECONDS:
            return
        last[id(queue)] = time.time()
        copy = {**queue, "messages": queue["messages"][:before]}
        sweep(copy)
        if len(copy["messages"]) != before:
            queue["messages"][:before] = copy["messages"]

    return sweep_if_due


def own_mapping() -> Iterator[Any]:
    wanted = getattr(POLLER, "mapping", None)
    return (found for found in original_mappings() if wanted in (None, found[2]["UUID"]))


def poll_one(mapping: Any, news: threading.Event) -> None:
    POLLER.mapping = mapping["UUID"]
    poll = lambda_svc._poll_sqs if ":sqs:" in mapping["EventSourceArn"] else lambda_svc._poll_dynamodb_streams
    while any(own_mapping()):
        news.clear()
        try:
            if poll():
                continue
        except Exception:
            lambda_svc.logger.exception("a poller failed")
        news.wait()


def poll_each_by_itself() -> None:
    """As on AWS. ministack has one thread for all, so that a run of the scaler would hold up the trial queue."""
    pollers: dict[str, threading.Event] = {}
    while True:
        lambda_svc._esm_wake.clear()
        for _, _, mapping in original_mappings():
            if mapping["UUID"] not in pollers:
                news = pollers[mapping["UUID"]] = threading.Event()
                threading.Thread(target=poll_one, args=(mapping, news), daemon=True).start()
        for news in pollers.values():
            news.set()
        time.sleep(POLL_GAP_SECONDS)
        lambda_svc._esm_wake.wait(1)


def install() -> None:
    dynamodb._STREAM_RETENTION_SECONDS = STREAM_SECONDS
    dynamodb._condition_syntax_error = cache(dynamodb._condition_syntax_error)
    tokens_of = cache(dynamodb._tokenize)
    dynamodb._tokenize = lambda expression: list(tokens_of(expression))
    dynamodb._query, dynamodb._remove_item, dynamodb._set_item = query, remove_item, set_item
    parse_text = cache(original_parse_policy)
    iam_evaluator.parse_policy_document = lambda it: (parse_text if isinstance(it, str) else original_parse_policy)(it)
    lambda_svc._iter_all_esms, lambda_svc._poll_loop = own_mapping, poll_each_by_itself
    sqs._collect_msgs, sqs._delete_messages_for_esm = collect, delete_for_lambda
    sqs._dlq_sweep, sqs._expire_retained = sparingly(sqs._dlq_sweep), sparingly(sqs._expire_retained)
    sqs._HANDLERS.update({action: deleting(action) for action in ("DeleteMessage", "DeleteMessageBatch")})
    # Nearly all that it makes is kept, or freed at once.
    gc.set_threshold(50_000)
