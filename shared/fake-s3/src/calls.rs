//! What S3 does with each call.

use std::collections::BTreeMap;

use axum::body::Body;
use axum::http::request::Parts;
use axum::response::Response;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use crc_fast::CrcAlgorithm::Crc32IsoHdlc;

const SMALLEST_PART: u64 = 5 << 20;
/// By a store that discards.
const LARGEST_KEPT: usize = 4096;
/// Fewer than S3's 1,000, so that a small test has pages.
const PAGE: usize = 100;

/// What is done to one call in place of answering it well.
pub enum Fault {
    /// A status and a code.
    Refuse(u16, &'static str),
    /// The call is carried out, and answered with a 500.
    LoseAnswer,
    /// The connection breaks after half of the answer's body.
    Cut,
    /// The last byte of the request's body, or else of the answer's, is changed.
    Damage,
    /// The call is recorded, and waits until `release`.
    Hold,
}

#[derive(Default)]
pub struct Store {
    /// By `BUCKET/KEY`.
    pub(crate) objects: BTreeMap<String, Object>,
    pub(crate) uploads: BTreeMap<String, Upload>,
    /// Each as `GET BUCKET/KEY`, then any range, part or other detail.
    pub calls: Vec<String>,
    /// The access key of each call.
    pub keys: Vec<String>,
    /// Each is given once, to the first call that has all its words.
    pub(crate) faults: Vec<(String, Fault)>,
    pub is_down: bool,
    /// The buckets that are not in us-east-1.
    pub regions: BTreeMap<String, String>,
    /// Large objects keep only their size and the checksum that came with them, and are read back as zeros.
    pub discards: bool,
    versions: u64,
}

#[derive(Clone)]
pub struct Object {
    pub bytes: Option<Bytes>,
    size: u64,
    crc32: u64,
    etag: String,
}

/// By part number.
pub type Upload = BTreeMap<u32, Object>;

pub struct Call {
    head: Parts,
    /// `BUCKET/KEY`.
    path: String,
    query: BTreeMap<String, String>,
    pub body: Bytes,
}

impl Call {
    pub fn new(head: Parts, query: BTreeMap<String, String>, body: Bytes) -> Call {
        let path = percent_encoding::percent_decode_str(&head.uri.path()[1..]).decode_utf8_lossy().into_owned();
        Call { head, path, query, body }
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name)?.to_str().ok()
    }

    /// Of the signature: 0 is the access key, and 2 the region.
    pub fn scope(&self, part: usize) -> String {
        let scope = self.header("authorization").and_then(|text| text.split("Credential=").nth(1));
        scope.and_then(|scope| scope.split('/').nth(part)).unwrap_or_default().to_owned()
    }

    pub fn describe(&self) -> String {
        let details = self.query.iter().filter(|(name, _)| *name != "x-id");
        let details: String = details.map(|(name, value)| format!(" {name}={value}")).collect();
        format!("{} {}{details} {}", self.head.method, self.path, self.header("range").unwrap_or_default())
    }
}

fn respond(status: u16, headers: &[(&str, String)], body: impl Into<Body>) -> Response {
    let response = Response::builder().status(status);
    headers.iter().fold(response, |response, (name, value)| response.header(*name, value)).body(body.into()).unwrap()
}

pub fn refusal(status: u16, code: &str) -> Response {
    respond(status, &[], format!("<Error><Code>{code}</Code><Message>refused</Message></Error>"))
}

fn encode(crc32: u64) -> String {
    BASE64_STANDARD.encode(&crc32.to_be_bytes()[4..])
}

impl Store {
    fn version(&mut self) -> String {
        self.versions += 1;
        format!("\"v{}\"", self.versions)
    }

    fn object(&mut self, bytes: &Bytes) -> Object {
        let (size, crc32) = (bytes.len() as u64, crc_fast::checksum(Crc32IsoHdlc, bytes));
        Object { bytes: Some(bytes.clone()), size, crc32, etag: self.version() }
    }

    pub(crate) fn write(&mut self, path: &str, bytes: &Bytes) {
        let object = self.object(bytes);
        self.objects.insert(path.to_owned(), object);
    }

    pub(crate) fn answer(&mut self, call: &Call) -> Response {
        let bucket = call.path.split('/').next().unwrap_or_default();
        let home = self.regions.get(bucket).map_or("us-east-1", String::as_str);
        if call.scope(2) != home {
            return respond(301, &[("x-amz-bucket-region", home.to_owned())], "");
        }
        let upload = call.query.get("uploadId");
        match (call.head.method.as_str(), upload) {
            (_, Some(id)) if !self.uploads.contains_key(id) => refusal(404, "NoSuchUpload"),
            ("GET", _) if call.query.contains_key("list-type") => self.list(bucket, call),
            ("GET" | "HEAD", _) => self.read(call),
            ("PUT", _) => self.put(call, upload),
            ("POST", None) => {
                let id = self.version().replace('"', "");
                self.uploads.insert(id.clone(), Upload::new());
                let body = format!("<InitiateMultipartUploadResult><UploadId>{id}</UploadId>");
                respond(200, &[], body + "</InitiateMultipartUploadResult>")
            }
            ("POST", Some(id)) => self.complete(call, id),
            ("DELETE", _) => {
                match upload {
                    Some(id) => drop(self.uploads.remove(id)),
                    None => drop(self.objects.remove(&call.path)),
                }
                respond(204, &[], "")
            }
            _ => refusal(405, "MethodNotAllowed"),
        }
    }

    fn list(&self, bucket: &str, call: &Call) -> Response {
        let prefix = format!("{bucket}/{}", call.query.get("prefix").map_or("", String::as_str));
        let skip = call.query.get("continuation-token").map_or(0, |token| token.parse().unwrap());
        let mut found = self.objects.iter().filter(|(path, _)| path.starts_with(&prefix)).skip(skip);
        let mut body = "<ListBucketResult>".to_owned();
        for (path, Object { size, etag, .. }) in found.by_ref().take(PAGE) {
            let key = path[bucket.len() + 1..].replace('&', "&amp;").replace('<', "&lt;");
            body += &format!("<Contents><Key>{key}</Key><Size>{size}</Size><ETag>{etag}</ETag></Contents>");
        }
        if found.next().is_some() {
            body += &format!("<NextContinuationToken>{}</NextContinuationToken>", skip + PAGE);
        }
        respond(200, &[], body + "</ListBucketResult>")
    }

    fn read(&self, call: &Call) -> Response {
        let Some(Object { bytes, size, crc32, etag }) = self.objects.get(&call.path) else {
            return refusal(404, "NoSuchKey");
        };
        if call.header("if-match").is_some_and(|wanted| wanted != etag) {
            return refusal(412, "PreconditionFailed");
        }
        let range = call.header("range").and_then(|range| range.strip_prefix("bytes=")?.split_once('-'));
        let range =
            range.map(|(first, last)| (first.parse::<u64>().unwrap(), last.parse::<u64>().map_or(*size, |at| at + 1)));
        let (start, end) = range.unwrap_or((0, *size));
        let (start, end) = (start as usize, end.min(*size) as usize);
        let mut headers = vec![("etag", etag.clone()), ("content-length", (end - start).to_string())];
        headers.push(("last-modified", "Thu, 01 Jan 2026 00:00:00 GMT".to_owned()));
        match range {
            Some(_) => headers.push(("content-range", format!("bytes {start}-{}/{size}", end - 1))),
            None if call.header("x-amz-checksum-mode").is_some() => {
                headers.push(("x-amz-checksum-crc32", encode(*crc32)));
            }
            None => {}
        }
        let body = match bytes {
            _ if call.head.method == "HEAD" => Bytes::new(),
            Some(bytes) => bytes.slice(start..end),
            None => vec![0; end - start].into(),
        };
        respond(if range.is_some() { 206 } else { 200 }, &headers, body)
    }

    fn put(&mut self, call: &Call, upload: Option<&String>) -> Response {
        let claimed = call.header("x-amz-checksum-crc32").and_then(|text| BASE64_STANDARD.decode(text).ok());
        let claimed = claimed.and_then(|bytes| Some(u32::from_be_bytes(bytes.try_into().ok()?).into()));
        let object = match claimed {
            Some(crc32) if self.discards && call.body.len() > LARGEST_KEPT => {
                Object { bytes: None, size: call.body.len() as u64, crc32, etag: self.version() }
            }
            _ => self.object(&call.body),
        };
        let there = self.objects.get(&call.path).map(|there| there.etag.as_str());
        match (call.header("if-match"), call.header("if-none-match"), there) {
            _ if call.header("content-length").is_none() => return refusal(411, "MissingContentLength"),
            _ if call.path.split_once('/').unwrap().1.len() > 1024 => return refusal(400, "KeyTooLongError"),
            (Some(_), _, None) => return refusal(404, "NoSuchKey"),
            (Some(wanted), _, Some(there)) if wanted != there => return refusal(412, "PreconditionFailed"),
            (_, Some(_), Some(_)) => return refusal(412, "PreconditionFailed"),
            _ => {}
        }
        if claimed.is_some_and(|claimed| claimed != object.crc32) {
            return refusal(400, "BadDigest");
        }
        let headers = [("etag", object.etag.clone()), ("x-amz-checksum-crc32", encode(object.crc32))];
        match upload.and_then(|id| self.uploads.get_mut(id)) {
            Some(parts) => parts.insert(call.query["partNumber"].parse().unwrap(), object),
            None => self.objects.insert(call.path.clone(), object),
        };
        respond(200, &headers, "")
    }

    fn complete(&mut self, call: &Call, id: &str) -> Response {
        let body = String::from_utf8_lossy(&call.body).replace("&quot;", "\"");
        let values = |tag: &str| -> Vec<String> {
            let opening = format!("<{tag}>");
            body.split(&opening).skip(1).map(|rest| rest.split('<').next().unwrap().to_owned()).collect()
        };
        let numbers: Vec<u32> = values("PartNumber").iter().map(|number| number.parse().unwrap()).collect();
        let part = |(number, etag)| self.uploads[id].get(number).filter(|part| part.etag == etag).cloned();
        let Some(parts) = numbers.iter().zip(values("ETag")).map(part).collect::<Option<Vec<_>>>() else {
            return refusal(400, "InvalidPart");
        };
        if !numbers.is_sorted() {
            return refusal(400, "InvalidPartOrder");
        } else if parts.iter().rev().skip(1).any(|part| part.size < SMALLEST_PART) {
            return refusal(400, "EntityTooSmall");
        }
        let join = |so_far, part: &Object| crc_fast::checksum_combine(Crc32IsoHdlc, so_far, part.crc32, part.size);
        let (crc32, size, etag) =
            (parts.iter().fold(0, join), parts.iter().map(|part| part.size).sum(), self.version());
        let bytes = parts.into_iter().map(|part| part.bytes).collect::<Option<Vec<_>>>();
        let body = format!("<ETag>{etag}</ETag><ChecksumCRC32>{}</ChecksumCRC32>", encode(crc32));
        self.uploads.remove(id);
        self.objects
            .insert(call.path.clone(), Object { bytes: bytes.map(|all| all.concat().into()), size, crc32, etag });
        respond(200, &[], format!("<CompleteMultipartUploadResult>{body}</CompleteMultipartUploadResult>"))
    }
}
