//! What the config's JSON Schema says beyond the types: the other spellings of `lenient`, and the patterns and rules
//! of `validate` that a schema can hold. Nothing reads a config through these.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::keys::{CLUSTER_KEYS, LAUNCH_KEYS, NOT_FOR_CLUSTERS, SCALING_KEYS};
use crate::basics::needs::Needs;
use crate::message::MAX_LABELS;

pub(super) const VARIABLE: &str = "^(?!SPILLWAY_|CUDA_VISIBLE_DEVICES$)[A-Za-z_][A-Za-z0-9_]*$";

/// Text, for which a number or a boolean may stand.
#[derive(JsonSchema)]
#[schemars(inline, description = "", extend("type" = ["string", "number", "boolean"]))]
pub(super) struct Word;

pub(super) type Words = BTreeMap<String, Word>;

/// A shell script, or a list of a program and its arguments.
#[derive(JsonSchema)]
#[schemars(rename = "script", with = "Vec<Word>", extend("type" = ["string", "array"]))]
pub(super) struct Script;

/// A KMS key's ARN. An id or an alias will not do.
#[derive(JsonSchema)]
#[schemars(rename = "key", with = "String")]
#[schemars(extend(
    "pattern" = "^arn:[A-Za-z0-9][A-Za-z0-9-]*:kms:[A-Za-z0-9][A-Za-z0-9-]*:[0-9]{12}:key/[A-Za-z0-9][A-Za-z0-9-]*$"
))]
pub(super) struct KeyArn;

/// Begins with `s3://` and a bucket.
#[derive(JsonSchema)]
#[schemars(rename = "s3", with = "String", extend("pattern" = "^s3://[^/]"))]
pub(super) struct Pattern;

/// What a worker must have.
#[derive(JsonSchema)]
#[schemars(rename = "needs", schema_with = "written_needs")]
pub(super) struct WrittenNeeds;

fn written_needs(generator: &mut SchemaGenerator) -> Schema {
    let mut needs = Needs::json_schema(generator);
    generator.definitions_mut().remove("Labels");
    *needs.pointer_mut("/properties/labels").expect("needs have labels") = json!({
        "type": "object",
        "maxProperties": MAX_LABELS,
        "propertyNames": {"minLength": 1, "maxLength": 128},
        "additionalProperties": {"type": ["string", "number", "boolean"], "maxLength": 128},
    });
    needs
}

/// Lets one element stand for a list of it.
pub(super) fn one_or_list(list: &mut Schema) {
    let one = list.get("items").cloned().unwrap_or_default();
    list.remove("type");
    list.insert("anyOf".into(), json!([one, {"type": "array"}]));
}

/// Each kind of pool has keys that it does not take, and keys that it cannot do without.
pub(super) fn keys_by_kind(pool: &mut Schema) {
    let none_of = |keys: &[&[&str]]| json!({"not": {"pattern": format!("^({})$", keys.concat().join("|"))}});
    let scaled = json!({
        "if": {"required": ["scheduler"]},
        "then": {"required": ["time_limit", "max_workers"], "propertyNames": none_of(&[NOT_FOR_CLUSTERS, LAUNCH_KEYS])},
        "else": {"required": ["instance_types", "max_workers"], "propertyNames": none_of(&[CLUSTER_KEYS])},
    });
    let rules: [(&str, Value); 3] = [
        ("if", json!({"required": ["base"], "properties": {"base": {"const": true}}})),
        ("then", json!({"propertyNames": none_of(&[SCALING_KEYS, LAUNCH_KEYS, CLUSTER_KEYS])})),
        ("else", scaled),
    ];
    pool.ensure_object().extend(rules.map(|(keyword, rule)| (keyword.to_owned(), rule)));
}
