//! Real programs that some tests need.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Command;
use std::{env, thread};

/// A program that is on `PATH`, or wherever `variable` says.
pub(crate) struct Tool {
    pub(crate) program: &'static str,
    pub(crate) variable: &'static str,
}

impl Tool {
    pub(crate) fn command(&self) -> Command {
        Command::new(self.path().unwrap())
    }

    /// Whether the calling test must be skipped for lack of it. In CI the test fails instead.
    pub(crate) fn is_missing(&self) -> bool {
        if self.path().is_some() {
            return false;
        }
        let Self { program, variable } = self;
        skip(&format!(
            "it needs {program}, on PATH or in {variable}; `cargo xtask test` fetches one"
        ));
        true
    }

    fn path(&self) -> Option<PathBuf> {
        env::var_os(self.variable).map(PathBuf::from).or_else(|| {
            let path = env::var_os("PATH")?;
            env::split_paths(&path).map(|it| it.join(self.program)).find(|file| file.is_file())
        })
    }
}

/// Says loudly that the calling test is skipped because of `cause`. In CI the test fails instead.
pub(crate) fn skip(cause: &str) {
    assert!(env::var_os("CI").is_none_or(|ci| ci != "true"), "{cause}");
    let notice = format!("SKIPPED {}: {cause}\n", thread::current().name().unwrap_or("a test"));
    // The test harness would capture `eprintln!`, and hide it when the test passes.
    io::stderr().write_all(notice.as_bytes()).unwrap();
}
