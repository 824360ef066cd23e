//! How long after `spillway run` is typed its first line shows, with an idle worker.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use spillway_tests::{Stack, binary};

use crate::measure::percentile;

const CONFIG: &str = r#"
name = "bench"
tasks.python.any_command = true
pools.gpu = { instance_types = ["g5.2xlarge"], max_workers = 1, idle_timeout = "1h" }
"#;
const FILES: usize = 500;
const FILE_BYTES: usize = 20_000;
/// It goes on after its first line, since the end of a command sends its log at once.
const JOB: &str = "echo first; sleep 1";

pub fn run(samples: usize) {
    let stack = Stack::start(CONFIG);
    let folder = stack.path("project");
    for n in 0..FILES {
        fs::create_dir_all(folder.join(format!("{}", n % 20))).unwrap();
        let bytes = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(FILE_BYTES));
        fs::write(folder.join(format!("{}/{n}.py", n % 20)), bytes).unwrap();
    }
    assert!(stack.command("git").args(["init", "--quiet", "project"]).status().unwrap().success());
    let sample = |job: String| {
        if fs::read_to_string(folder.join("job")).ok().as_ref() != Some(&job) {
            fs::write(folder.join("job"), job).unwrap();
        }
        // This spreads the samples over the agent's polling cycle.
        std::thread::sleep(Duration::from_millis(fastrand::u64(200..2200)));
        let (mut run, began) = (stack.command(binary("spillway")), Instant::now());
        run.args(["run", "--deployment", &stack.name, "--", "sh", "job"]).current_dir(&folder);
        let mut run = run
            .env("XDG_CACHE_HOME", stack.path("cache"))
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        assert_eq!(BufReader::new(run.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap(), "first");
        let first = began.elapsed().as_secs_f64();
        assert!(run.wait().unwrap().success());
        first
    };
    // The first brings the worker up.
    let unchanged = Vec::from_iter((0..=samples).map(|_| sample(JOB.into())).skip(1));
    let edited = Vec::from_iter((0..samples).map(|n| sample(format!("{JOB} # {n}"))));

    println!("{FILES} files of {FILE_BYTES} bytes.\n");
    println!("| To the first line, {samples} samples each | median | p95 | most |\n|---|--:|--:|--:|");
    for (what, seconds) in [("the folder unchanged", unchanged), ("one file edited", edited)] {
        let [median, p95, most] = [0.5, 0.95, 1.0].map(|share| percentile(&seconds, share));
        println!("| {what} | {median:.2} s | {p95:.2} s | {most:.2} s |");
    }
}
