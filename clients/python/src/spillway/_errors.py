"""What this package raises."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from botocore import exceptions as aws
from s3transfer.exceptions import RetriesExceededError

PASSING = {"TooManyRequestsException", "ThrottlingException", "RequestThrottled", "SlowDown", "RequestTimeout"}


class SpillwayError(Exception):
    """The base of all the others."""


class Unavailable(SpillwayError):
    """A passing fault of AWS or of the network."""


class NotFound(SpillwayError):
    """There is no such trial, batch, file or deployment."""


class RemoteError(SpillwayError):
    """A worker could not load a call, or the call raised something that cannot be pickled."""


class Rejected(SpillwayError):
    """The deployment would not take the message. `code` is that of a `rejected` event."""

    def __init__(self, reason: str, code: str = "invalid_field", trial_id: str | None = None) -> None:
        super().__init__(reason)
        self.code, self.trial_id = code, trial_id


class TrialFailed(SpillwayError):
    """The trial did not succeed. `outcome` has its `code`, `reason`, `exit_code`, `output` and `files`."""

    def __init__(self, outcome: dict[str, Any]) -> None:
        super().__init__(outcome)
        self.outcome = outcome

    def __str__(self) -> str:
        return f"trial {self.outcome['id']!r}: {self.outcome['reason']}"


class TrialCancelled(TrialFailed):
    """The trial was cancelled."""


def failure(outcome: dict[str, Any]) -> TrialFailed:
    return (TrialCancelled if outcome["state"] == "cancelled" else TrialFailed)(outcome)


@contextmanager
def trying_to(what: str) -> Iterator[None]:
    """Turns boto3's errors into ours."""
    try:
        yield
    except aws.ClientError as error:
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        is_passing = status >= 500 or error.response.get("Error", {}).get("Code") in PASSING
        kind = Unavailable if is_passing else NotFound if status == 404 else SpillwayError
        raise kind(f"cannot {what}: {error}") from error
    except (aws.ConnectionError, aws.HTTPClientError, aws.IncompleteReadError, RetriesExceededError) as error:
        raise Unavailable(f"cannot {what}: {error}") from error
    except aws.BotoCoreError as error:
        raise SpillwayError(f"cannot {what}: {error}") from error
