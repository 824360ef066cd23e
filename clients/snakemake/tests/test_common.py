"""Snakemake's own tests of an executor, with no shared disk."""

import os
import re
import sys
import uuid

import boto3
import pytest
import snakemake.common.tests as common
from snakemake_executor_plugin_spillway import ExecutorSettings


class OnSpillway:
    def get_executor(self):
        return "spillway"

    def get_executor_settings(self):
        return ExecutorSettings(task="python", python=sys.executable, batch=self.batch)

    def get_assume_shared_fs(self):
        return False

    @pytest.fixture(autouse=True)
    def workers_never_touch_the_working_folder(self, client, tmp_path):
        self.batch = f"common-{uuid.uuid4().hex}"
        yield
        rows = client.results(self.batch)
        assert {row["state"] for row in rows} == {"succeeded"}
        for row in rows:
            log = "\n".join(client.trial(row["id"]).logs())
            assert not re.findall("Working directory: (.*)", log)[0].startswith(str(tmp_path))
        self.check_files(rows, tmp_path)


class TestWithLocalFiles(OnSpillway, common.TestWorkflowsLocalStorageBase):
    __test__ = True

    def check_files(self, rows, tmp_path):
        assert all(row["files"] for row in rows) and list(tmp_path.glob("*/test3.out"))


class TestWithS3Storage(OnSpillway, common.TestWorkflowsMinioPlayStorageBase):
    """The local stack stands in for MinIO."""

    __test__ = True
    endpoint_url = property(lambda _: os.environ["AWS_ENDPOINT_URL"])
    access_key = property(lambda _: os.environ["AWS_ACCESS_KEY_ID"])
    secret_key = property(lambda _: os.environ["AWS_SECRET_ACCESS_KEY"])

    def check_files(self, rows, tmp_path):
        assert not any(row["files"] for row in rows)
        boto3.client("s3", endpoint_url=self.endpoint_url).head_object(Bucket=self.bucket, Key="test3.out")

    def cleanup_test(self):
        pass
