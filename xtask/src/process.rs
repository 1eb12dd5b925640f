//! Running one program to its end.

use std::fs::File;
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};

/// Runs `command`, which must succeed.
pub(crate) fn run(command: &mut Command) -> Result<()> {
    read(command.stdout(Stdio::inherit())).map(drop)
}

/// Runs `command`, which must succeed, and returns what it printed.
pub(crate) fn read(command: &mut Command) -> Result<String> {
    let output =
        command.stderr(Stdio::inherit()).output().with_context(|| cannot_start(command))?;
    ensure!(output.status.success(), "{} failed ({})", name(command), output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// Lets `command` take this program's place, so that it gets the signals and decides the exit code.
pub(crate) fn hand_over(command: &mut Command) -> Result<ExitCode> {
    #[cfg(unix)]
    let status = Err(std::os::unix::process::CommandExt::exec(command));
    #[cfg(not(unix))]
    let status = command.status();
    status.map(exit_code).with_context(|| cannot_start(command))
}

/// The exit code that passes `status` on.
pub(crate) fn exit_code(status: ExitStatus) -> ExitCode {
    status.code().and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from)
}

/// The message for a `command` that the system would not start.
pub(crate) fn cannot_start(command: &Command) -> String {
    format!("cannot start {}", command.get_program().display())
}

fn name(command: &Command) -> String {
    let program = command.get_program();
    Path::new(program).file_name().unwrap_or(program).display().to_string()
}

/// Sends all that `command` prints to the file at `path`.
pub(crate) fn log_to<'a>(command: &'a mut Command, path: &Path) -> Result<&'a mut Command> {
    let log = File::create(path).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(command.stdout(log.try_clone()?).stderr(log))
}
