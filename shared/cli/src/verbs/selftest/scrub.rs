//! Takes secrets out of text that AWS, a machine or a script wrote, so that a report can be shown to strangers.

use std::cmp::Reverse;

use regex_lite::{Captures, Regex};
use spillway_engine::config::Config;

const MASK: &str = "[hidden]";
/// Shorter values, such as `1` or `true`, would be found in any text.
const SHORTEST_VALUE: usize = 5;

/// Of each match, the group `secret` is hidden.
const SHAPES: [&str; 11] = [
    // A console's end may begin or stop in the middle of a key.
    r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----(?<secret>.*?)(-----END|$)",
    r"(?i)encoded authorization failure message:\s*(?<secret>\S+)",
    r"://(?<secret>[^\s/]+)@",
    r#"://[^\s?]+\?(?<secret>[^\s"']+)"#,
    r"(?i)\b(bearer|basic) +(?<secret>[^\s'\x22]{8,})",
    r#"(?i)(secret|token|passw|passphrase|credential|signature|[a-z_-]key)[\w-]*["']?(=|: +| += +|:["'])(?<secret>"[^"\n]*"|'[^'\n]*'|[^\s,]{5,})"#,
    r#"(?i)\s--?[\w-]*(secret|token|password|key) +(?<secret>"[^"\n]*"|'[^'\n]*'|\S+)"#,
    r"\b(?<secret>(AKIA|ASIA)[A-Z0-9]{16})",
    r"\b(?<secret>(hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[a-z]-|eyJ)[\w.-]{8,})",
    // Whose account it is, and who.
    r"(arn:[\w-]+:[\w-]*:[\w-]*:|\b(?i:account):? |[\s/])(?<secret>\d{12})\b",
    r"(?<secret>[\w.+-]+@[\w-]+\.[A-Za-z][\w.-]*)",
];

/// Longer than an instance's id or a part of a UUID. Only those that look random are hidden.
const LONG_RUN: &str = r"[A-Za-z0-9+/=]{24,}";

pub struct Scrubber {
    shapes: Vec<Regex>,
    long_run: Regex,
    /// From the longest, so that one which holds another goes whole.
    values: Vec<String>,
}

impl Scrubber {
    pub fn new(config: &Config) -> Scrubber {
        let compile = |pattern| Regex::new(pattern).expect("the patterns are fixed");
        let shapes: Vec<Regex> = SHAPES.map(compile).into();
        let env = config.tasks.values().flat_map(|task| task.env.values()).flat_map(|value| value.lines());
        let scripts = config.pools.values().flat_map(|pool| pool.setup.iter().chain(&pool.health_check));
        // A script that fails may print a secret of its own without the name that gave it away.
        let in_scripts = scripts.flat_map(|script| {
            let named = shapes.iter().flat_map(|shape| shape.captures_iter(script));
            let named = named.filter_map(|found| Some(found.name("secret")?.as_str().trim_matches(['"', '\''])));
            let words = script.split(|c: char| !c.is_alphanumeric() && !"_-+".contains(c));
            named.chain(words.filter(|word| word.len() >= 8 && mixes_letters_and_digits(word)))
        });
        let values = env.chain(in_scripts).filter(|value| value.trim().len() >= SHORTEST_VALUE);
        let mut values: Vec<String> = values.map(str::to_owned).collect();
        values.sort_by_key(|value| Reverse(value.len()));
        Scrubber { shapes, long_run: compile(LONG_RUN), values }
    }

    pub fn scrub(&self, text: &str) -> String {
        let text = self.values.iter().fold(text.to_owned(), |text, value| text.replace(value, MASK));
        let text = self.shapes.iter().fold(text, |text, shape| shape.replace_all(&text, hide_secret).into_owned());
        let hide_if_random = |run: &Captures| if looks_random(&run[0]) { MASK.to_owned() } else { run[0].to_owned() };
        self.long_run.replace_all(&text, hide_if_random).into_owned()
    }
}

fn hide_secret(found: &Captures) -> String {
    let mut text = found[0].to_owned();
    if let (Some(whole), Some(secret)) = (found.get(0), found.name("secret")) {
        text.replace_range(secret.start() - whole.start()..secret.end() - whole.start(), MASK);
    }
    text
}

fn mixes_letters_and_digits(word: &str) -> bool {
    word.contains(|c: char| c.is_ascii_digit()) && word.contains(char::is_alphabetic)
}

/// Unlike a path, or one of AWS's names for an action or an error.
fn looks_random(run: &str) -> bool {
    let capitals = run.chars().filter(char::is_ascii_uppercase).count();
    capitals * 4 > run.len() || run.split('/').any(|part| part.len() >= 24 && mixes_letters_and_digits(part))
}
