//! The keys that `aws login` leaves behind, against a stand-in for AWS on loopback.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc;

use serde_json::json;
use spillway_tests::binary;

const SESSION: &str = "arn:aws:iam::123456789012:user/ada";
/// The SHA-256 of `SESSION`.
const CACHE_FILE: &str = "397b11bbda6668a5a8d17d42c91036373f4a376627089c204bef61ce0ae993c2.json";

/// Refuses every call, and hands over its headers.
fn stand_in() -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (endpoint, (sender, requests)) = (format!("http://{}", listener.local_addr().unwrap()), mpsc::channel());
    std::thread::spawn(move || {
        for connection in listener.incoming() {
            let mut connection = BufReader::new(connection.unwrap());
            let lines = connection.by_ref().lines().map_while(Result::ok);
            let _ = sender.send(Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n"));
            let refusal = b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\nconnection: close\r\n\r\n";
            let _ = connection.get_mut().write_all(refusal);
        }
    });
    (endpoint, requests)
}

#[test]
fn a_profile_with_a_login_session_signs_with_its_cached_keys() {
    let home = tempfile::tempdir().unwrap();
    let cache = home.path().join(".aws/login/cache");
    fs::create_dir_all(&cache).unwrap();
    let profile = format!("[profile ada]\nlogin_session = {SESSION}\nregion = eu-west-1\n");
    fs::write(home.path().join(".aws/config"), profile).unwrap();
    let keys = json!({
        "accessKeyId": "FROMLOGIN",
        "secretAccessKey": "test",
        "sessionToken": "token-from-login",
        "accountId": "123456789012",
        "expiresAt": "2099-01-01T00:00:00Z",
    });
    let token = json!({
        "accessToken": keys,
        "tokenType": "aws_sigv4",
        "refreshToken": "test",
        "clientId": "arn:aws:signin:::devtools/same-device",
        "dpopKey": "test",
    });
    fs::write(cache.join(CACHE_FILE), token.to_string()).unwrap();

    let (endpoint, requests) = stand_in();
    let mut status = Command::new(binary("spillway"));
    status.args(["status", "--deployment", "lab", "--profile", "ada"]).env_clear().env("HOME", home.path());
    let output = status.envs(["AWS_ENDPOINT_URL", "AWS_EC2_METADATA_SERVICE_ENDPOINT"].map(|name| (name, &endpoint)));
    let output = output.output().unwrap();
    let request = requests.try_recv().unwrap_or_else(|_| panic!("no call was made: {output:?}"));
    assert!(request.contains("Credential=FROMLOGIN/") && request.contains("token-from-login"), "{request}");
}
