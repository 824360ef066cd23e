//! Asks before what cannot be undone.

use std::io::{IsTerminal, Write};

use anyhow::{Result, ensure};

use crate::support::exit::bad_input;

pub fn confirm(question: &str, agreed: &[&str]) -> Result<()> {
    if !std::io::stdin().is_terminal() {
        return Err(bad_input("nothing was changed, since there is no terminal to ask at; pass --yes"));
    }
    eprint!("{question} ");
    std::io::stderr().flush()?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    ensure!(agreed.iter().any(|word| word.eq_ignore_ascii_case(answer.trim())), "nothing was changed");
    Ok(())
}
