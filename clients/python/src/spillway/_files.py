"""Uploads under the hash of their content, and downloads of stored folders. docs/files.md has the bucket's layout."""

import hashlib
import json
import os
import re
import stat
import time
import uuid
import zlib
from collections.abc import Iterator
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import IO, Any

from ._deployment import Deployment, Json, StrPath, each
from ._errors import NotFound, SpillwayError, Unavailable, trying_to
from ._worker import sha256_of

MAX_ENTRIES = 100_000
MAX_PATH_BYTES = 800
# Anything larger moves in parts, several at a time.
ONE_CALL_BYTES = 8 << 20
# The bucket keeps an object for a day at least, so what was fresh an hour ago is still there.
TRUST_SECONDS = 3600


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def key_part(text: str) -> str:
    """A tenant as it stands in a key."""
    if re.fullmatch(r"[A-Za-z0-9_-][A-Za-z0-9_.-]{0,39}", text):
        return text
    return f"{re.sub(r'[^A-Za-z0-9_-]', '', text)[:12]}@{digest(text)}"


def folder_of(trial_id: str) -> str:
    """An id as one part of a path, as `spillway download` writes it."""
    name = re.sub(r"^\.|[%/\\\x00-\x1f\x7f]", lambda found: f"%{ord(found[0]):02X}", trial_id)
    return name if len(name.encode()) <= 255 else f"{name.encode()[:200].decode(errors='ignore')}%%{digest(trial_id)}"


def crc32_of(file: IO[bytes]) -> int:
    crc32 = file.seek(0)
    while block := file.read(1 << 20):
        crc32 = zlib.crc32(block, crc32)
    return crc32


class LocalFile:
    """A file as it was when it was hashed. Other bytes must never be stored under that hash."""

    def __init__(self, path: Path) -> None:
        self.path, self.stat = path, path.stat()
        if not stat.S_ISREG(self.stat.st_mode):
            raise SpillwayError(f"{path} is neither a plain file nor a folder")
        with path.open("rb") as file:
            self.sha256 = sha256_of(file)

    def entry(self) -> Json:
        executable = {"is_executable": True} if self.stat.st_mode & stat.S_IXUSR else {}
        return {"file": {"size": self.stat.st_size, "sha256": self.sha256, **executable}}


class Unchanged:
    """Reads a `LocalFile`, and fails once it has changed."""

    def __init__(self, file: IO[bytes], local: LocalFile) -> None:
        self._file, self._local = file, local
        self.seek, self.tell, self.close = file.seek, file.tell, file.close

    def read(self, size: int = -1) -> bytes:
        data, now, then = self._file.read(size), os.fstat(self._file.fileno()), self._local.stat
        if (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns):
            raise SpillwayError(f"{self._local.path} changed while it was uploaded")
        return data


def walk(folder: Path, prefix: str = "", above: tuple[Path, ...] = ()) -> Iterator[tuple[str, Path]]:
    """A link stands for what it leads to."""
    if folder.resolve() in above:
        raise SpillwayError(f"{folder} is a link to a folder that holds it")
    for path in folder.iterdir():
        name = prefix + path.name
        if re.search("[\ud800-\udfff]", name) or len(name.encode()) > MAX_PATH_BYTES:
            raise SpillwayError(f"{name!r} cannot be stored: a path is UTF-8, of at most {MAX_PATH_BYTES} bytes")
        yield name, path
        if path.is_dir():
            yield from walk(path, f"{name}/", (*above, folder.resolve()))


def inside(folder: Path, name: str) -> Path:
    """Whoever wrote a manifest is not trusted."""
    path = folder / name
    if {"", ".", ".."} & set(name.split("/")) or not path.parent.resolve().is_relative_to(folder.resolve()):
        raise SpillwayError(f"the file {name!r} would lie outside {folder}")
    return path


class Files:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._s3 = deployment, deployment.s3
        self._fresh_until: dict[str, float] = {}

    def upload(self, tenant: str, path: StrPath) -> str:
        """Returns the address that a submit of this tenant can name."""
        path = Path(path).expanduser()
        if path.is_dir():
            return self._upload_folder(tenant, path)
        local = LocalFile(path)
        with path.open("rb") as file:
            return self.upload_bytes(tenant, Unchanged(file, local), local.sha256)

    def upload_bytes(self, tenant: str, file: IO[bytes] | Unchanged, sha256: str) -> str:
        address = self._place(tenant, sha256)
        if not self._is_fresh(address):
            self._put(address, file)
            self._fresh_until[address] = time.time() + TRUST_SECONDS
        return address

    def _upload_folder(self, tenant: str, folder: Path) -> str:
        paths: dict[str, Path] = {}
        for name, path in walk(folder):
            paths[name] = path
            if len(paths) > MAX_ENTRIES:
                raise SpillwayError(f"{folder} holds more than {MAX_ENTRIES} files and folders; put them in an archive")
        files = {name: LocalFile(path) for name, path in paths.items() if not path.is_dir()}
        entries = {name: files[name].entry() if name in files else "folder" for name in sorted(paths)}
        manifest = json.dumps({"entries": entries}, separators=(",", ":"), ensure_ascii=False).encode()
        root = self._place(tenant, hashlib.sha256(manifest).hexdigest())

        def put(name: str) -> None:
            with files[name].path.open("rb") as file:
                self._put(f"{root}/files/{name}", Unchanged(file, files[name]))

        if not self._is_fresh(f"{root}/manifest.json"):
            each(put, list(files))
            with trying_to(f"upload {folder}"):
                self._s3.put_object(**_located(f"{root}/manifest.json"), Body=manifest)
        return f"{root}/files/"

    def _place(self, tenant: str, sha256: str) -> str:
        return f"s3://{self._deployment.bucket()}/tenants/{key_part(tenant)}/uploads/{sha256}"

    def _is_fresh(self, address: str) -> bool:
        """Whether it is there, with half of its retention left to outlast the wait of a new trial."""
        now = time.time()
        if self._fresh_until.get(address, 0) > now:
            return True
        try:
            with trying_to(f"look for {address}"):
                head = self._s3.head_object(**_located(address))
        except SpillwayError:  # Without the right to list, what is missing is forbidden.
            return False
        expiry = re.search(r'expiry-date="([^"]+)"', head.get("Expiration", ""))
        if expiry and now > (head["LastModified"].timestamp() + parsedate_to_datetime(expiry[1]).timestamp()) / 2:
            return False
        self._fresh_until[address] = now + TRUST_SECONDS
        return True

    def _put(self, address: str, file: IO[bytes] | Unchanged) -> None:
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        with trying_to(f"upload {address}"):
            if size <= ONE_CALL_BYTES:
                self._s3.put_object(**_located(address), Body=file.read())
            else:
                self._s3.upload_fileobj(file, **_located(address))

    def fetch(self, address: str, size: int, file: IO[bytes]) -> None:
        with trying_to(f"download {address}"):
            if size <= ONE_CALL_BYTES:
                file.write(self._s3.get_object(**_located(address))["Body"].read(size + 1))
            else:
                self._s3.download_fileobj(**_located(address), Fileobj=file)
        if file.seek(0, os.SEEK_END) != size:
            raise SpillwayError(f"{address} is not what its trial stored")

    def download(self, prefix: str, folder: Path) -> list[Path]:
        """Fetches a trial's `files`. Files of the same names are replaced, and no others are touched."""
        try:
            with trying_to(f"download {prefix}"):
                manifest = self._s3.get_object(**_located(prefix.removesuffix("files/") + "manifest.json"))
                entries: dict[str, Any] = json.load(manifest["Body"])["entries"]
        except Unavailable:
            raise
        except SpillwayError as error:
            raise NotFound(f"{error}; files are kept for `files_retention`") from error

        def lay_out(name: str) -> Path:
            entry, path = entries[name], inside(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            if entry == "folder":
                path.mkdir(exist_ok=True)
                return path
            partial = path.with_name(f".spillway-{uuid.uuid4().hex}")
            try:
                if "link" in entry:
                    target = inside(folder, entry["link"]) if entry["link"] else folder
                    partial.symlink_to(os.path.relpath(target, path.parent.resolve()))
                else:
                    self._write(prefix + entry["file"].get("object", name), entry["file"], partial)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
            return path

        folder = folder.resolve()
        # Links come last, so that nothing is written through one.
        links = [name for name, entry in entries.items() if entry != "folder" and "link" in entry]
        others = sorted(entries.keys() - set(links))
        return [path for path in each(lay_out, others) + list(map(lay_out, links)) if not path.is_dir()]

    def _write(self, address: str, stored: Json, path: Path) -> None:
        with path.open("w+b") as file:
            self.fetch(address, stored["size"], file)
            if "crc32" in stored and crc32_of(file) != stored["crc32"]:
                raise SpillwayError(f"{address} is not what its trial stored")
        if stored.get("is_executable"):
            mode = path.stat().st_mode
            path.chmod(mode | (mode & 0o444) >> 2)
        if "modified_ms" in stored:
            os.utime(path, (time.time(), stored["modified_ms"] / 1000))


def _located(address: str) -> dict[str, str]:
    bucket, _, key = address.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}
