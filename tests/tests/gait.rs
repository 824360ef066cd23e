//! `examples/gait`, by the commands of its README.

use std::{env, fs};

use spillway_tests::{Stack, binary, repository_file};

#[test]
fn the_readme_gives_the_expected_table() {
    let example = repository_file("examples/gait");
    let read = |name: &str| fs::read_to_string(example.join(name)).unwrap();
    let stack = Stack::start(&read("spillway.toml"));
    for file in fs::read_dir(&example).unwrap().map(Result::unwrap).filter(|file| file.path().is_file()) {
        fs::copy(file.path(), stack.dir().join(file.file_name())).unwrap();
    }
    let readme = read("README.md");
    let blocks = readme.split_once("## Run it").unwrap().1.split("```sh").skip(1);
    let script: String = blocks.map(|block| block.split_once("```").unwrap().0).collect();
    let path = format!("{}:{}", binary("spillway").parent().unwrap().display(), env::var("PATH").unwrap());
    let output = stack.command("timeout").args(["600", "sh", "-euxc", &script]).env("PATH", path).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{printed}{}", String::from_utf8_lossy(&output.stderr));

    assert_eq!(fs::read_to_string(stack.path("report/cadence.csv")).unwrap(), read("expected.csv"));
    assert!(printed.lines().any(|row| row.starts_with("strikes-0,") && row.ends_with(",007,100,24")), "{printed}");
}
