//! Finding a program, and saying why it will not run. The kernel's own word misleads: it says "no such file" of a
//! script that is there, and "permission denied" of one that is not.

use std::ffi::OsStr;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{AccessFlags, access};
use spillway_engine::basics::text::quote;

use crate::base::disk::open_plain;

/// The machines that the agent is built for, by their number in an ELF header.
const MACHINES: [(u8, &str); 2] = [(62, "x86_64"), (183, "aarch64")];
const SHELLS: [&str; 6] = ["sh", "bash", "dash", "ash", "ksh", "zsh"];
const LINE_ENDS: &str = "it has Windows line ends (CRLF); convert it with dos2unix";

/// As a shell would, past any folder of `path` that cannot be searched. A file that may not be run is the last resort.
pub fn find(program: &str, path: Option<&OsStr>) -> Option<PathBuf> {
    if program.contains('/') {
        return Some(program.into());
    }
    let folders = std::env::split_paths(path.unwrap_or("/bin:/usr/bin".as_ref()));
    let files = folders.map(|folder| Path::new(".").join(folder).join(program)).filter(|file| file.is_file());
    files.min_by_key(|file| !may_run(file))
}

fn may_run(file: &Path) -> bool {
    access(file, AccessFlags::X_OK).is_ok()
}

/// Where a command looks for programs. Its methods must be called as the command's user.
pub struct Place<'a> {
    pub path: Option<&'a OsStr>,
    pub folder: Option<&'a Path>,
}

impl Place<'_> {
    fn anchor(&self, file: impl AsRef<Path>) -> PathBuf {
        self.folder.unwrap_or(Path::new("")).join(file)
    }

    /// Why the kernel refused to run a program.
    pub fn refusal(&self, program: &str) -> Option<String> {
        let Some(file) = find(program, self.path).map(|file| self.anchor(file)) else {
            let is_a_line = program.contains(char::is_whitespace);
            let advice = if is_a_line { "; give the program and each argument as an item of `command`" } else { "" };
            return Some(format!("No such file in any folder of PATH{advice}"));
        };
        let cause = match file.metadata() {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                let closed = file.ancestors().skip(1).find(|folder| folder.exists() && !may_run(folder))?;
                format!("the folder {} may not be entered", closed.display())
            }
            Err(_) => format!("it is a link to {}, which does not exist", file.read_link().ok()?.display()),
            Ok(found) if found.is_dir() => "it is a folder".to_owned(),
            Ok(found) if !found.is_file() => "it is not a plain file".to_owned(),
            Ok(_) if statvfs(&file).is_ok_and(|disk| disk.flags().contains(FsFlags::ST_NOEXEC)) => {
                "its file system is mounted noexec".to_owned()
            }
            Ok(_) if !may_run(&file) => "it has no execute permission; run chmod +x on it".to_owned(),
            Ok(_) => {
                let head = head(&file)?;
                return self.flaw(&head).or_else(|| lack(&head));
            }
        };
        Some(cause)
    }

    /// Why a command that exited with this code may never have got going. A shell or `env` stood between the kernel
    /// and us, and said only "not found" or "syntax error".
    pub fn hint(&self, command: &[String], code: i32) -> Option<String> {
        let program = command.first()?;
        let is_shell = SHELLS.contains(&program.rsplit('/').next()?);
        let is_inline = command.get(1).is_some_and(|word| word.starts_with('-') && word.ends_with('c'));
        let mut operands = command[1..].iter().filter(|word| !word.starts_with('-'));
        let (name, cause) = if is_shell && !is_inline {
            let script = operands.next()?;
            (script.as_str(), has_windows_line_ends(&head(&self.anchor(script))?).then(|| LINE_ENDS.to_owned())?)
        } else {
            let name = if is_shell { operands.next()?.split_whitespace().next()? } else { program };
            let file = self.anchor(find(name, self.path).filter(|_| [2, 126, 127].contains(&code))?);
            (name, self.flaw(&head(&file)?)?)
        };
        Some(format!("{} may have failed because {cause}", quote(name)))
    }

    /// The flaw of a script whose `#!` line has `env` look for a program that is not there.
    pub fn refusal_by_env(&self, program: &str) -> Option<String> {
        let head = head(&self.anchor(find(program, self.path)?))?;
        let line = shebang(&head)?;
        let wanted = asked_of_env(&line)?;
        find(wanted, self.path).map_or_else(|| self.flaw(&head), |_| None)
    }

    /// What is wrong with a file that begins so.
    fn flaw(&self, head: &[u8]) -> Option<String> {
        let cause = match head {
            [b'#', b'!', ..] if has_windows_line_ends(head) => LINE_ENDS.to_owned(),
            [b'#', b'!', ..] => {
                let line = shebang(head)?;
                let interpreter = line.split([' ', '\t']).next()?;
                let (name, file) = match asked_of_env(&line).filter(|_| Path::new(interpreter).exists()) {
                    Some(wanted) => (wanted, find(wanted, self.path)),
                    None => (interpreter, Some(self.anchor(interpreter)).filter(|file| file.is_file())),
                };
                let problem = match file {
                    Some(file) if may_run(&file) => return None,
                    Some(_) => "may not be run",
                    None => "is not on this worker",
                };
                format!("the interpreter {} that its #! line names {problem}", quote(name))
            }
            [0xef, 0xbb, 0xbf, ..] => "it begins with a byte order mark; save it as UTF-8 without one".to_owned(),
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "it is in UTF-16; save it as UTF-8".to_owned(),
            [b'M', b'Z', ..] => "it is a program for Windows".to_owned(),
            [0xcf, 0xfa, 0xed, 0xfe, ..] | [0xca, 0xfe, 0xba, 0xbe, ..] => "it is a program for macOS".to_owned(),
            [0x7f, b'E', b'L', b'F', ..] => {
                let machine = MACHINES.iter().find(|(number, _)| head.get(18..20) == Some(&[*number, 0]));
                let (built_for, own) =
                    (machine.map_or("another architecture", |(_, name)| name), std::env::consts::ARCH);
                (built_for != own).then(|| format!("it is built for {built_for}, and this worker is {own}"))?
            }
            _ => return None,
        };
        Some(cause)
    }
}

/// What a file with no flaw to be seen must lack, given that the kernel refused it.
fn lack(head: &[u8]) -> Option<String> {
    let cause = match head {
        [b'#', b'!', ..] => return None,
        [] => "it is empty",
        [0x7f, b'E', b'L', b'F', ..] => "it is damaged, or built for a C library that this worker lacks",
        _ => "it has no #! line; add one, or put its interpreter first in `command`",
    };
    Some(cause.to_owned())
}

/// As much as the kernel looks at.
fn head(file: &Path) -> Option<Vec<u8>> {
    let mut head = Vec::new();
    open_plain(&file.canonicalize().ok()?).and_then(|file| file.take(256).read_to_end(&mut head)).ok()?;
    Some(head)
}

fn first_line(head: &[u8]) -> &[u8] {
    head.split(|byte| *byte == b'\n').next().unwrap_or_default()
}

fn has_windows_line_ends(head: &[u8]) -> bool {
    first_line(head).ends_with(b"\r")
}

fn shebang(head: &[u8]) -> Option<String> {
    Some(String::from_utf8_lossy(first_line(head).strip_prefix(b"#!")?).trim_matches([' ', '\t']).to_owned())
}

/// The kernel passes all that follows the interpreter as one argument.
fn asked_of_env(shebang: &str) -> Option<&str> {
    let (interpreter, argument) = shebang.split_once([' ', '\t'])?;
    Some(argument.trim_start_matches([' ', '\t']))
        .filter(|name| interpreter.ends_with("/env") && !name.starts_with('-'))
}
