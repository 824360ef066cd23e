import json
import os
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import boto3
import numpy
import pytest
import spillway
from local_stack import SPILLWAY, wait_for
from spillway import Client, _client, _watch

ECHO = ['cat "$SPILLWAY_INPUT" > "$SPILLWAY_OUTPUT"']


def fresh(name: str) -> str:
    return f"{name}-{uuid.uuid4().hex[:8]}"


def cli(*args: str) -> Any:
    return json.loads(subprocess.run([SPILLWAY, "--json", *args], stdout=subprocess.PIPE, check=True).stdout)


def test_clients_and_the_application_all_learn_the_outcome(client: Client) -> None:
    with Client() as first:
        trial_id = first.submit("sh", {"fps": numpy.int64(60), "é": None}, id=fresh("a/.. é&,"), args=ECHO).id
    with ThreadPoolExecutor() as threads:
        outputs = threads.map(lambda it: it.trial(trial_id).result(), [client, client, Client()])
        assert list(outputs) == [{"fps": 60, "é": None}] * 3

    def has_event() -> bool:
        sqs = boto3.client("sqs", endpoint_url=os.environ["AWS_ENDPOINT_URL"])
        got = sqs.receive_message(QueueUrl=os.environ["SPILLWAY_EVENTS_URL"], MaxNumberOfMessages=10)
        events = [json.loads(message["Body"]) for message in got.get("Messages", [])]
        return any((event["id"], event["state"]) == (trial_id, "succeeded") for event in events)

    wait_for("the application's event", has_event)


def test_a_failure_has_its_reason_and_its_files(client: Client, tmp_path: Path) -> None:
    trial = client.submit("sh", args=['echo half > "$SPILLWAY_OUTPUT_DIR/a"; echo no camera >&2; exit 3'])
    with pytest.raises(spillway.TrialFailed, match="no camera") as failed:
        trial.result()
    assert (failed.value.outcome["exit_code"], trial.done()) == (3, True)
    assert [path.read_text() for path in trial.download(tmp_path)] == ["half\n"]


@pytest.mark.parametrize(
    ("fields", "code", "cause"),
    [
        ({"task": "pyton"}, "unknown_task", "python"),
        ({"task": "twice", "args": ["a"]}, "args_not_accepted", "twice"),
        ({"task": "sh", "needs": {"gpuz": 1}}, "unknown_field", "gpuz"),
        ({"task": "sh", "files": {"a": "s3://other/a"}}, "source_not_allowed", "s3://other/a"),
        ({"task": "sh", "input": float("nan")}, "invalid_json", "float"),
        ({"task": "sh", "input": {1, 2}}, "invalid_json", "set"),
        ({"task": "sh", "input": "x" * 300_000}, "too_large", "input"),
        ({"task": "sh", "input": "x" * 3_000_000}, "too_large", "files"),
        ({"task": "sh", "id": ""}, "invalid_field", "id"),
    ],
)
def test_what_would_be_rejected_is_not_sent(client: Client, calls: Any, fields: Any, code: str, cause: str) -> None:
    with pytest.raises(spillway.Rejected, match=cause) as rejected:
        client.submit(**fields)
    assert (rejected.value.code, calls) == (code, [])


def test_an_id_is_repeated_only_with_the_same_content(client: Client) -> None:
    trial = client.submit("sh", 1, id=fresh("once"), args=ECHO)
    with pytest.raises(spillway.Rejected, match="once") as rejected:
        client.submit("sh", 2, id=trial.id, args=ECHO)
    assert (rejected.value.code, client.submit("sh", 1, id=trial.id, args=ECHO).result()) == ("id_taken", 1)


def test_a_wait_runs_out_and_a_cancel_ends_the_trial(client: Client) -> None:
    trial = client.submit("sh", args=["echo begun; sleep 600"], batch=fresh("b"))
    lines = trial.logs(follow=True)
    assert next(lines) == "begun"
    with pytest.raises(TimeoutError):
        trial.result(timeout=0.1)
    assert (trial.done(), trial.status()["state"]) == (False, "running")
    assert [it["id"] for it in client.trials(batch=trial.status()["batch"], state=["running"])] == [trial.id]
    trial.cancel("wrong camera")
    with pytest.raises(spillway.TrialCancelled, match="wrong camera"):
        trial.result()
    assert "the attempt was stopped" in "".join(lines)


def test_a_log_is_followed_through_its_attempts(client: Client) -> None:
    trial = client.submit("twice")
    lines = list(trial.logs(follow=True))
    assert lines[::2] == ["attempt 1", "attempt 2"] and lines == list(trial.logs())


def test_files_go_up_once_and_come_back(client: Client, calls: Any, tmp_path: Path) -> None:
    data, large, tenant = tmp_path / "data", tmp_path / "large", fresh("lab é/")
    (data / "empty").mkdir(parents=True)
    (data / "歩く 1+%.txt").write_text("walk")
    (data / "run").write_text("#!/bin/sh\n")
    (data / "run").chmod(0o755)
    large.write_bytes(os.urandom(9 << 20))
    copy = ['cp -rL "$SPILLWAY_INPUT_DIR"/* "$SPILLWAY_OUTPUT_DIR"; ln -s data/run "$SPILLWAY_OUTPUT_DIR/link"']
    trial = client.submit("sh", args=copy, files={"data": data, "big": str(large)}, tenant=tenant)
    after = client.submit("sh", args=['ls "$SPILLWAY_INPUT_DIR/in"'], files={"in": trial}, tenant=tenant)
    out = tmp_path / "out"
    trial.download(out)
    assert (out / "big").read_bytes() == large.read_bytes() and (out / "data/歩く 1+%.txt").read_text() == "walk"
    assert (out / "data/empty").is_dir() and os.access(out / "link", os.X_OK)
    assert list(after.logs(follow=True))[:-1] == ["big", "data", "link"]

    calls.clear()
    client._files._fresh_until.clear()
    addresses = {name: client.upload(path, tenant=tenant) for name, path in [("data", data), ("big", large)]}
    assert [name for name, _ in calls] == ["HeadObject"] * 2
    attach = [f"--attach=data={data}", f"--attach=big={large}"]
    by_cli = cli("submit", "sh", "--tenant", tenant, *attach, "--wait", "--", "true")
    assert client.trial(by_cli["id"]).status()["input_files"] == addresses


def test_what_cannot_be_uploaded_is_named(client: Client, tmp_path: Path) -> None:
    with pytest.raises(FileNotFoundError, match="walk.mp4"):
        client.submit("sh", files={"a": tmp_path / "walk.mp4"})
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(spillway.SpillwayError, match="pipe is neither"):
        client.upload(tmp_path)
    (tmp_path / "pipe").unlink()
    (tmp_path / "loop").symlink_to(tmp_path)
    with pytest.raises(spillway.SpillwayError, match="loop is a link"):
        client.upload(tmp_path)


def test_a_file_that_changes_is_not_stored_under_its_old_hash(client: Client, calls: Any, tmp_path: Path) -> None:
    (path := tmp_path / "growing").write_text(fresh("text"))

    def grow(**_: Any) -> None:
        path.write_text("something else")

    client._aws.s3.meta.events.register("before-call.s3.HeadObject", grow)
    with pytest.raises(spillway.SpillwayError, match="changed while"):
        client.upload(path)
    client._aws.s3.meta.events.unregister("before-call.s3.HeadObject", grow)
    assert [name for name, _ in calls] == ["HeadObject"]


@pytest.mark.parametrize(
    "entries", [{"../a": "folder"}, {"/a": "folder"}, {"a": {"link": "../b"}}, {"out/a": "folder"}]
)
def test_a_download_stays_in_its_folder(client: Client, tmp_path: Path, entries: Any) -> None:
    bucket, folder = client._aws.bucket(), tmp_path / "in"
    folder.mkdir()
    (folder / "out").symlink_to(tmp_path)
    client._aws.s3.put_object(Bucket=bucket, Key="bad/manifest.json", Body=json.dumps({"entries": entries}))
    with pytest.raises(spillway.SpillwayError, match="outside"):
        client._files.download(f"s3://{bucket}/bad/files/", folder)
    assert list(tmp_path.iterdir()) == [folder]


def test_a_batch_gives_the_rows_of_the_command_line(client: Client, tmp_path: Path) -> None:
    batch = fresh("sweep")
    member = 'echo "{\\"at\\": $SPILLWAY_INDEX}" | tee "$SPILLWAY_OUTPUT" > "$SPILLWAY_OUTPUT_DIR/at"'
    array = client.submit("sh", {"lr": 0.1}, id=f"{batch}-a", args=[member], array=3, batch=batch)
    flaky = client.submit("sh", id=f"{batch}-b", args=[f"! mkdir {tmp_path}/tried"], batch=batch, after=array)
    rows = client.results(batch)
    assert [(row["state"], row.get("output.at"), row.get("input.lr")) for row in rows] == [
        *(("succeeded", index, 0.1) for index in range(3)),
        ("failed", None, None),
    ]
    assert array.result() == [{"at": index} for index in range(3)]
    assert array.download(tmp_path / "array") == [tmp_path / f"array/{index}/at" for index in range(3)]
    assert client.download(batch, tmp_path) == [tmp_path / f"{array.id}[{index}]/at" for index in range(3)]
    assert len(client.trials(batch=batch, limit=2)) == 2

    cli("retry", flaky.id)
    rows = client.results(batch)
    assert (len(rows), rows[3]["state"], rows[3]["retried_as"]) == (4, "succeeded", f"{flaky.id}-retry-1")
    assert rows == cli("batch", "results", batch)


def test_results_larger_than_one_answer_all_come(client: Client) -> None:
    array = client.submit("sh", ['"' * 100_000], args=["true"], array=12)
    assert [row["input"] for row in client.results(array.id)] == [['"' * 100_000]] * 12


def test_a_batch_is_cancelled(client: Client) -> None:
    array = client.submit("sh", args=["sleep 600"], array=3, max_running=1)
    client.cancel(batch=array.id)
    with pytest.raises(spillway.TrialCancelled):
        array.result()


def test_what_never_arrives_is_not_waited_for(client: Client, monkeypatch: pytest.MonkeyPatch) -> None:
    for module in (_client, _watch):
        monkeypatch.setattr(module, "ARRIVAL_SECONDS", 0)
    for look in (client.trial("typo").result, client.trial("typo").status, lambda: client.results("typo")):
        with pytest.raises(spillway.NotFound, match="typo"):
            look()


def test_a_wait_outlasts_a_passing_fault(client: Client, monkeypatch: pytest.MonkeyPatch) -> None:
    trial, get, faults = client.submit("sh", 7, args=ECHO), client._aws.get, [spillway.Unavailable("no network")] * 2

    def flaky(path: str, **parameters: Any) -> Any:
        if faults:
            raise faults.pop()
        return get(path, **parameters)

    monkeypatch.setattr(client._aws, "get", flaky)
    assert (trial.result(), faults) == (7, [])


def test_nothing_new_is_sent_while_a_function_is_older(client: Client, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(client._aws, "_abilities", {"scaler": {}})
    client.submit("sh", args=["true"])
    with pytest.raises(spillway.SpillwayError, match="does not know array: scaler"):
        client.submit("sh", args=["true"], array=2)


def test_the_deployment_is_found_as_the_command_line_finds_it(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SPILLWAY_DEPLOYMENT", raising=False)
    monkeypatch.delenv("SPILLWAY_CONFIG", raising=False)
    with pytest.raises(spillway.SpillwayError, match="cannot read spillway.toml"):
        Client()
    Path("spillway.toml").write_text("[pools.gpu]\nname = 'a'")
    with pytest.raises(spillway.SpillwayError, match="gives no name"):
        Client()
    Path("spillway.toml").write_text('\ufeff# name = "no"\r\nname = "here"  # mine\r\n[pools.gpu\r\n')
    Path("other.toml").write_text("name='other'", encoding="utf-16")
    assert Client().deployment == "here"
    monkeypatch.setenv("SPILLWAY_CONFIG", "other.toml")
    assert Client().deployment == "other"
    monkeypatch.setenv("SPILLWAY_DEPLOYMENT", "named")
    assert [Client().deployment, Client(config="spillway.toml").deployment] == ["named", "here"]
    with pytest.raises(spillway.SpillwayError, match="no function spillway-given-api in us-east-1"):
        Client("given", config="spillway.toml").trials()
