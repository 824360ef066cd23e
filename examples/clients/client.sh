#!/usr/bin/env bash
# Submit, cancel and listen with the AWS CLI. jq writes the JSON, so that an id may hold any character.
#
#   ./client.sh submit ID TASK [INPUT_JSON]
#   ./client.sh cancel ID [REASON]
#   ./client.sh listen [ID]     prints events, for ever or until that trial ends
set -euo pipefail
export AWS_PAGER=""

# For SQS, version 1 of the CLI ignores AWS_ENDPOINT_URL, and would leave the local stack for real AWS.
sqs() {
  aws ${AWS_ENDPOINT_URL:+--endpoint-url "$AWS_ENDPOINT_URL"} sqs "$@"
}

send() {
  sqs send-message --queue-url "$SPILLWAY_QUEUE_URL" --message-body "$(cat)" >/dev/null
}

submit() {
  jq -cn --arg id "$1" --arg task "$2" --argjson input "${3:-null}" '{$id, $task, $input}' | send
}

cancel() {
  jq -cn --arg id "$1" --arg reason "${2:-}" '{action: "cancel", $id, by: "client.sh", $reason}' | send
}

# Events may come twice or out of order: of two with one id, the higher seq is the later.
listen() {
  local message event is_done
  while true; do
    message=$(sqs receive-message --queue-url "$SPILLWAY_EVENTS_URL" --wait-time-seconds 20 \
      --query 'Messages[0]' --output json)
    event=$(jq -r '.Body // empty' <<<"$message")
    [[ -n $event ]] || continue
    if is_done=$(jq --arg id "${1:-}" '(.seq | numbers) as $_ | (.id // .refers_to) == $id and .state != "running"' \
      <<<"$event") && [[ -n $is_done ]]; then
      printf '%s\n' "$event"
    else
      # It would come again and fail again, so it goes to the log, whole.
      printf 'cannot read this event: %s\n' "$event" >&2
    fi
    sqs delete-message --queue-url "$SPILLWAY_EVENTS_URL" --receipt-handle "$(jq -r .ReceiptHandle <<<"$message")"
    [[ $is_done != true ]] || return 0
  done
}

case "${1:-}" in
submit | cancel | listen) "$@" ;;
*) echo "usage: client.sh submit ID TASK [INPUT_JSON] | cancel ID [REASON] | listen [ID]" >&2 && exit 2 ;;
esac
