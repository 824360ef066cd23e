//! `DynamoStore` under throttling, contention and damage.

use std::time::Duration;

use serde_json::{Value, json};
use spillway_control::store::{Query, Store, StoreError};
use spillway_engine::basics::time::Time;
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;
use spillway_engine::table::{Expected, Wake, Write};
use spillway_store::DynamoStore;

use crate::script::{HANG, Script};

const TABLE: &str = "spillway-lab";

fn start<const N: usize>(answers: [(u16, Value); N]) -> (Script, DynamoStore) {
    let script = Script::new(answers.map(|(status, body)| (status, body.to_string())));
    let store = DynamoStore::new(&script.config(), "lab");
    (script, store)
}

fn requests(script: &Script) -> Vec<(String, Value)> {
    script.requests().into_iter().map(|(operation, body)| (operation, serde_json::from_str(&body).unwrap())).collect()
}

fn key(sk: &str) -> Key {
    Key { pk: "p".into(), sk: sk.into() }
}

fn put(sk: &str) -> Write {
    Write::put(key(sk), Record::Member("m".into()))
}

fn item(sk: &str, format: u32, body: &str) -> Value {
    json!({"pk": {"S": "p"}, "sk": {"S": sk}, "version": {"N": "1"}, "format": {"N": format.to_string()}, "body": {"S": body}})
}

fn good(sk: &str) -> Value {
    item(sk, 1, r#"{"member":"m"}"#)
}

fn error(code: &str) -> (u16, Value) {
    (400, json!({"__type": format!("com.amazonaws.dynamodb.v20120810#{code}"), "message": "no"}))
}

fn cancelled(codes: [&str; 2]) -> (u16, Value) {
    let (status, mut body) = error("TransactionCanceledException");
    body["CancellationReasons"] = codes.map(|code| json!({"Code": code})).into();
    (status, body)
}

#[tokio::test]
async fn an_agents_calls_are_plain_and_carry_what_the_triggers_read() {
    let (script, store) = start([(200, json!({})), (200, json!({}))]);
    let write = put("a").expecting(Expected::Absent).waking(Wake::Scaler).expiring(Time(1_772_443_800_001));
    store.commit(&[write]).await.unwrap();
    assert_eq!(store.get(&key("a")).await, Ok(None));
    let [(first, written), (second, read)] = &requests(&script)[..] else { panic!() };
    assert_eq!([first, second], ["PutItem", "GetItem"]);
    assert_eq!(
        [&written["Item"]["wake"], &written["Item"]["expires"]],
        [&json!({"S": "scaler"}), &json!({"N": "1772443801"})]
    );
    assert_eq!((written.get("ExpressionAttributeValues"), &read["ConsistentRead"]), (None, &json!(true)));
}

#[tokio::test]
async fn only_the_index_and_a_glance_are_read_without_consistency() {
    let (script, store) = start([(); 4].map(|()| (200, json!({}))));
    store.query(&Query::of("p")).await.unwrap();
    store.list(&Query::of("p")).await.unwrap();
    store.get_many(&[key("a")]).await.unwrap();
    store.glance(&key("a")).await.unwrap();
    let [(_, query), (_, list), (_, batch), (_, glance)] = &requests(&script)[..] else { panic!() };
    assert_eq!(glance["ConsistentRead"], false);
    assert_eq!([query, list, &batch["RequestItems"][TABLE]].map(|body| &body["ConsistentRead"]), [true, false, true]);
}

#[tokio::test]
async fn unprocessed_keys_are_asked_for_again_and_never_read_as_absent() {
    let left = json!({TABLE: {"Keys": [{"pk": {"S": "p"}, "sk": {"S": "b"}}]}});
    let partial = |items: Value| (200, json!({"Responses": {TABLE: items}, "UnprocessedKeys": left}));
    let (script, store) = start([partial(json!([good("a")])), (200, json!({"Responses": {TABLE: [good("b")]}}))]);
    assert_eq!(store.get_many(&[key("a"), key("b")]).await.unwrap().len(), 2);
    assert_eq!(requests(&script)[1].1["RequestItems"][TABLE]["Keys"], left[TABLE]["Keys"]);

    let (_, store) = start([(); 5].map(|()| partial(json!([]))));
    assert!(matches!(store.get_many(&[key("b")]).await, Err(StoreError::Unavailable(_))));
}

#[tokio::test]
async fn deletes_go_on_past_throttling_and_under_an_older_role() {
    let left = json!({TABLE: [{"DeleteRequest": {"Key": {"pk": {"S": "p"}, "sk": {"S": "b"}}}}]});
    let (script, store) = start([(200, json!({"UnprocessedItems": left})), (200, json!({}))]);
    assert_eq!(store.delete_all(&[key("a"), key("b")]).await, Ok(()));
    assert_eq!(requests(&script)[1].1["RequestItems"], left);

    let (script, store) = start([error("AccessDeniedException"), (200, json!({})), (200, json!({}))]);
    assert_eq!(store.delete_all(&[key("a"), key("b")]).await, Ok(()));
    let operations = Vec::from_iter(requests(&script).into_iter().map(|(operation, _)| operation));
    assert_eq!(operations, ["BatchWriteItem", "DeleteItem", "DeleteItem"]);
}

#[tokio::test]
async fn a_write_that_only_met_another_is_tried_again() {
    let (_, store) = start([error("TransactionConflictException"), (200, json!({}))]);
    assert_eq!(store.commit(&[put("a")]).await, Ok(()));
    let (busy, throttled) = (cancelled(["None", "TransactionConflict"]), cancelled(["ThrottlingError", "None"]));
    let (_, store) = start([busy.clone(), throttled, (200, json!({}))]);
    assert_eq!(store.commit(&[put("a"), put("b")]).await, Ok(()));
    let (_, store) = start([(); 5].map(|()| busy.clone()));
    assert_eq!(store.commit(&[put("a"), put("b")]).await, Err(StoreError::Conflict));
}

#[tokio::test]
async fn the_most_lasting_reason_of_a_cancelled_transaction_decides() {
    let (_, store) = start([cancelled(["TransactionConflict", "ConditionalCheckFailed"])]);
    assert_eq!(store.commit(&[put("a"), put("b")]).await, Err(StoreError::Conflict));
    let (_, store) = start([cancelled(["ConditionalCheckFailed", "ValidationError"])]);
    assert!(store.commit(&[put("a"), put("b")]).await.unwrap_err().to_string().contains("ValidationError"));
}

#[tokio::test]
async fn a_damaged_or_later_item_hides_no_other() {
    let later = item("b", 2, r#"{"member":"m"}"#);
    let page = json!({"Items": [item("a", 1, "{"), later, good("c")], "LastEvaluatedKey": {"sk": {"S": "c"}}});
    let (_, store) = start([(200, page), (200, json!({"Item": later}))]);
    let page = store.query(&Query::of("p")).await.unwrap();
    assert_eq!((page.items.len(), page.next.as_deref()), (1, Some("c")));
    assert!(store.get(&key("b")).await.unwrap_err().to_string().contains("upgrade"));
}

#[tokio::test]
async fn an_error_names_its_cause() {
    let (_, store) = start([error("ResourceNotFoundException"), error("AccessDeniedException")]);
    assert!(store.get(&key("a")).await.unwrap_err().to_string().contains("no table spillway-lab"));
    assert_eq!(store.get(&key("a")).await.unwrap_err().to_string(), "DynamoDB: AccessDeniedException: no");

    let config = Script::new(vec![(HANG, String::new()); 9]).config();
    let store = DynamoStore::new(&spillway_aws::with_attempt_timeout(&config, Duration::from_millis(50)), "lab");
    assert_eq!(store.get(&key("a")).await.unwrap_err().to_string(), "DynamoDB: no answer in time");
}

#[tokio::test]
async fn a_trial_that_an_agent_put_in_the_index_is_left_out() {
    let trial = |pk: &str| {
        let mut item = item("trial", 1, r#"{"trial":{"id":"t"}}"#);
        item["pk"]["S"] = pk.into();
        item
    };
    let (_script, store) = start([(200, json!({"Items": [trial("reports#rig"), trial("trial#t")]}))]);
    let listed = store.list(&Query::of("trials#waiting")).await.unwrap().items;
    assert_eq!(listed.into_iter().map(|item| item.key).collect::<Vec<_>>(), [Key::trial("t")]);
}
