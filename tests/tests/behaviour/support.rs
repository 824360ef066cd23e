//! Trials that wait to be let go, and ways to look at them.

use std::fs;

use serde_json::Value;
use spillway_tests::{Output, Stack, repository_file, wait_for, wait_until};

/// Notes its start and its process id, and ends when the test lets it go.
pub const HOLD: &str = r#"command = ["sh", "-c", '''
echo $$ > "$DIR/pid-$SPILLWAY_TRIAL_ID"
echo "$SPILLWAY_TRIAL_ID" >> $DIR/starts
echo "40% holding" > "$SPILLWAY_PROGRESS"
until [ -e "$DIR/go-$SPILLWAY_TRIAL_ID" ] || [ -e $DIR/go ]; do sleep 0.2; done
''']"#;

/// A config of `examples/`, with trials that hold and machines that go within seconds.
pub fn example(name: &str) -> String {
    let text = fs::read_to_string(repository_file(&format!("examples/{name}.toml"))).unwrap();
    replaced(&replaced(&text, r#"command = ["sleep", "30"]"#, HOLD), r#"idle_timeout = "5m""#, r#"idle_timeout = "3s""#)
}

#[track_caller]
pub fn replaced(text: &str, from: &str, to: &str) -> String {
    assert!(text.contains(from), "the config has no {from}");
    text.replace(from, to)
}

#[track_caller]
pub fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "{words:?} is not in:\n{text}");
}

/// One field of each element of a JSON list, as text.
pub fn column(list: &Value, field: &str) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    list.as_array().unwrap().iter().map(|element| text(&element[field])).collect()
}

pub fn reason(value: &Value) -> &str {
    value["reason"].as_str().unwrap()
}

/// Command lines are split at spaces.
pub trait User {
    fn run(&self, line: &str) -> String;
    fn json(&self, line: &str) -> Value;
    fn fails(&self, code: i32, line: &str) -> Output;
    fn edit_config(&self, from: &str, to: &str);
    /// The ids of the trials whose command has started, in order.
    fn starts(&self) -> Vec<String>;
    /// Waits for the trial's command to start, and returns its process id.
    fn started(&self, id: &str) -> i32;
    fn let_go(&self, id: &str);
    fn let_all_go(&self);
    /// Waits until `show` gives this code, and returns what it shows.
    fn shown_as(&self, id: &str, code: &str) -> Value;
    fn returns_to_zero(&self, pools: &[&str]);
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

impl User for Stack {
    #[track_caller]
    fn run(&self, line: &str) -> String {
        self.cli(&words(line))
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("--json {line}"))).unwrap()
    }

    #[track_caller]
    fn fails(&self, code: i32, line: &str) -> Output {
        let output = self.try_cli(&words(line));
        assert_eq!(output.code, code, "spillway {line}: {output:?}");
        output
    }

    #[track_caller]
    fn edit_config(&self, from: &str, to: &str) {
        let path = self.path("spillway.toml");
        fs::write(&path, replaced(&fs::read_to_string(&path).unwrap(), from, to)).unwrap();
    }

    fn starts(&self) -> Vec<String> {
        fs::read_to_string(self.path("starts")).unwrap_or_default().lines().map(str::to_owned).collect()
    }

    #[track_caller]
    fn started(&self, id: &str) -> i32 {
        wait_until(&format!("{id} to start"), || self.starts().iter().any(|started| started == id));
        fs::read_to_string(self.path(&format!("pid-{id}"))).unwrap().trim().parse().unwrap()
    }

    fn let_go(&self, id: &str) {
        fs::write(self.path(&format!("go-{id}")), "").unwrap();
    }

    fn let_all_go(&self) {
        fs::write(self.path("go"), "").unwrap();
    }

    #[track_caller]
    fn shown_as(&self, id: &str, code: &str) -> Value {
        wait_for(&format!("{id} to be shown as {code}"), || {
            let shown: Value = serde_json::from_str(&self.try_cli(&["show", id, "--json"]).stdout).ok()?;
            (shown["code"] == code).then_some(shown)
        })
    }

    #[track_caller]
    fn returns_to_zero(&self, pools: &[&str]) {
        for pool in pools {
            wait_until(&format!("pool {pool} to empty"), || self.desired(pool) == 0 && self.machines(pool).is_empty());
        }
    }
}
