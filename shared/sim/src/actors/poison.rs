//! Messages that a careless or hostile sender might write, and ones that meet a bug. Each comes in one batch with sound
//! messages, and must cost only itself.

use serde_json::{Value, json};
use spillway_engine::table::key::Key;

use crate::world::World;
use crate::world::script::{PANICS_ON_READ, PANICS_ON_WRITE};

/// Stands for a bug in intake. It unwinds without the panic hook, so nothing is printed.
pub(super) fn panic_if_marked(key: &Key, mark: &str) {
    if key.pk.starts_with("trial#") && key.pk.contains(mark) {
        std::panic::resume_unwind(Box::new(mark.to_owned()));
    }
}

/// The messages of one kind of poison each, about trials whose ids end in `n`.
pub fn poisons(n: u64) -> Vec<String> {
    let submit = |id: &str, mut more: Value| {
        (more["id"], more["task"]) = (json!(format!("{id}-{n}")), json!("work"));
        more["tenant"] = more.get("tenant").cloned().unwrap_or(json!("ann"));
        more.to_string()
    };
    // Any worker might yet join a base pool, so only a type makes such needs fail and not wait.
    let vast = json!({ "cpus": 1_000_000, "memory": "15EiB", "gpus": 1024, "instance_type": "g5.2xlarge" });
    let labels: Value = (0..16).map(|label| (format!("{label:>128}"), json!("é".repeat(64)))).collect();
    vec![
        submit(PANICS_ON_READ, json!({})),
        submit(PANICS_ON_WRITE, json!({})),
        json!({ "action": "cancel", "id": format!("{PANICS_ON_READ}-{n}") }).to_string(),
        submit("first", json!({ "priority": i32::MAX })),
        submit("long", json!({ "timeout": "200000years" })),
        submit("last", json!({ "priority": i32::MIN, "timeout": "1ms" })),
        submit("endless", json!({ "timeout": "18446744073709551615s 999999999ns 1ns" })),
        submit("vast", json!({ "needs": vast })),
        submit("labelled", json!({ "needs": { "labels": labels, "instance_type": "g5.2xlarge" } })),
        submit("\u{10ffff}#\0/", json!({ "tenant": "#\u{10ffff}", "batch": "#" })),
        submit("heavy", json!({ "input": "x".repeat(250_000) })),
        submit("deep", json!({ "input": 0 })).replace(":0", &format!(":{}{}", "[".repeat(20_000), "]".repeat(20_000))),
        json!({ "action": "expect", "id": format!("late-{n}"), "task": "work", "in": "584542046090years" }).to_string(),
        "\u{feff}{\"id\":".to_owned(),
    ]
}

impl World {
    /// Sends it between the submits of `kept-{n}` and `dropped-{n}`, and cancels the second.
    pub fn send_among_sound_messages(&mut self, poison: &str, n: u64) {
        let submit = |id: &str| {
            json!({ "id": format!("{id}-{n}"), "task": "work", "tenant": "ann", "input": { "secs": 5 } }).to_string()
        };
        let cancel = json!({ "action": "cancel", "id": format!("dropped-{n}") }).to_string();
        for body in [&submit("kept"), poison, &submit("dropped"), &cancel] {
            self.send(body);
        }
    }

    pub(super) fn send_poison(&mut self) {
        let n = self.now().since(self.started_at).as_millis() as u64;
        if let Some(poison) = self.rng.choice(poisons(n)) {
            self.send_among_sound_messages(&poison, n);
        }
    }
}
