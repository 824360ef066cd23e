"""Submit, cancel and listen with boto3.

python client.py submit ID TASK [INPUT_JSON]
python client.py cancel ID [REASON]
python client.py listen [ID]     prints events, for ever or until that trial ends
"""

import json
import os
import sys
from typing import Any

import boto3

sqs = boto3.client("sqs")


def send(message: dict[str, Any]) -> None:
    sqs.send_message(QueueUrl=os.environ["SPILLWAY_QUEUE_URL"], MessageBody=json.dumps(message))


def submit(trial_id: str, task: str, trial_input: Any = None) -> None:
    """Safe to repeat: the same id with the same content runs once."""
    send({"id": trial_id, "task": task, "input": trial_input})


def cancel(trial_id: str, reason: str | None = None) -> None:
    send({"action": "cancel", "id": trial_id, "by": "client.py", "reason": reason})


def listen(until: str | None = None) -> None:
    queue = os.environ["SPILLWAY_EVENTS_URL"]
    # Events may come twice or out of order. An application keeps the last seq beside its own record of the trial.
    last_seq: dict[str, int] = {}
    while True:
        for message in sqs.receive_message(QueueUrl=queue, WaitTimeSeconds=20).get("Messages", []):
            is_done = False
            try:
                event = json.loads(message["Body"])
                is_done = bool(until) and until in (event["id"], event.get("refers_to")) and event["state"] != "running"
                if event["id"] is None or event["seq"] > last_seq.get(event["id"], -1):
                    print(json.dumps(event), flush=True)
                    last_seq[event["id"]] = event["seq"]
            except (ValueError, RecursionError, KeyError, TypeError) as error:
                # It would come again and fail again, so it goes to the log, whole.
                print(f"cannot read this event ({error!r}): {message['Body']}", file=sys.stderr, flush=True)
            # Only now, so that a crash above loses no event.
            sqs.delete_message(QueueUrl=queue, ReceiptHandle=message["ReceiptHandle"])
            if is_done:
                return


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["submit", trial_id, task, *text] if len(text) <= 1:
            submit(trial_id, task, *map(json.loads, text))
        case ["cancel", trial_id, *reason] if len(reason) <= 1:
            cancel(trial_id, *reason)
        case ["listen", *until] if len(until) <= 1:
            listen(*until)
        case _:
            sys.exit(__doc__)
