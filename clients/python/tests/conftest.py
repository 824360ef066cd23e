from collections.abc import Iterator
from typing import Any

import pytest
import spillway


@pytest.fixture
def pool(client: spillway.Client) -> Iterator[spillway.Executor]:
    with spillway.Executor(client=client) as pool:
        yield pool
        pool.terminate()


@pytest.fixture
def calls(client: spillway.Client) -> Iterator[list[tuple[str, Any]]]:
    """The client's calls of SQS and S3, each as its name and parameters."""
    made: list[tuple[str, Any]] = []

    def note(model: Any, params: Any, **_: Any) -> None:
        made.append((model.name, dict(params)))

    events = [aws.meta.events for aws in (client._aws.s3, client._aws._sqs)]
    for it in events:
        it.register("provide-client-params", note)
    yield made
    for it in events:
        it.unregister("provide-client-params", note)
