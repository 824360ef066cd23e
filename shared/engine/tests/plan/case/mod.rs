//! A deployment in a few lines, and what the plan does with it as text.

mod cluster;
mod given;
mod pass;
mod render;
mod world;

pub use self::given::{base_worker, machine, trial};
pub use self::pass::Case;
pub use self::world::{NOW, ago, span};

/// Runs a last pass of each case, and holds all that they did against the snapshot of this name.
pub fn check(name: &str, cases: impl IntoIterator<Item = (&'static str, Case)>) {
    let text: Vec<String> = cases.into_iter().map(|(title, case)| format!("# {title}\n{}", case.finish())).collect();
    insta::with_settings!({ snapshot_path => "../snapshots", prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(name, text.join("\n"));
    });
}
