//! Running programs that must end together.

use std::io::{self, IsTerminal};
use std::process::{Child, Command, ExitCode};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use crate::process;

const POLL_INTERVAL: Duration = Duration::from_millis(25);
const TIME_TO_START: Duration = Duration::from_mins(1);
const TIME_TO_STOP: Duration = Duration::from_secs(5);

/// Services, and the one program that they serve. Dropping it ends whatever still runs.
#[derive(Default)]
pub(crate) struct Supervisor {
    programs: Vec<Program>,
    interrupted: Arc<AtomicBool>,
    /// Whether a SIGHUP waits to be passed on.
    hung_up: Arc<AtomicBool>,
    had_terminal: bool,
}

/// How a supervised run ended, when no service failed.
#[derive(Debug, PartialEq)]
pub(crate) enum End {
    /// The main program exited.
    Exited(ExitCode),
    /// Ctrl-C, another signal to stop, or a closed terminal.
    Interrupted,
}

struct Program {
    name: &'static str,
    child: Child,
}

impl Supervisor {
    /// From here on a signal to stop no longer kills this process, which has others to end first.
    pub(crate) fn new() -> Result<Self> {
        let mut supervisor = Self::default();
        supervisor.had_terminal = has_terminal();
        for &signal in signal_hook::consts::TERM_SIGNALS {
            signal_hook::flag::register(signal, Arc::clone(&supervisor.interrupted))?;
        }
        #[cfg(unix)]
        signal_hook::flag::register(signal_hook::consts::SIGHUP, Arc::clone(&supervisor.hung_up))?;
        Ok(supervisor)
    }

    /// Starts a service, which is to keep running.
    pub(crate) fn start(&mut self, name: &'static str, command: &mut Command) -> Result<()> {
        let child = command.spawn().with_context(|| process::cannot_start(command))?;
        self.programs.push(Program { name, child });
        Ok(())
    }

    /// Waits until `is_ready`, or for a signal to stop. Fails if a service ends first.
    pub(crate) fn wait_until(&mut self, is_ready: impl Fn() -> bool) -> Result<()> {
        let deadline = Instant::now() + TIME_TO_START;
        while !self.is_interrupted() && !is_ready() {
            for Program { name, child } in &mut self.programs {
                if let Some(status) = child.try_wait()? {
                    bail!("{name} ended ({status})");
                }
            }
            if Instant::now() > deadline {
                bail!("still not ready after {TIME_TO_START:?}");
            }
            thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    /// Runs the main program, then ends the services. Fails if one of them ends first.
    ///
    /// SIGHUP goes on to the main program, since Warmlane reloads its profile on it.
    pub(crate) fn run(mut self, name: &'static str, command: &mut Command) -> Result<End> {
        let main = self.programs.len();
        self.hung_up.store(false, Ordering::Relaxed);
        self.start(name, command)?;
        loop {
            // Neither Envoy nor Warmlane ends with its terminal.
            if self.had_terminal && !has_terminal() {
                return Ok(End::Interrupted);
            }
            for (index, Program { name, child }) in self.programs.iter_mut().enumerate() {
                let status = child.try_wait()?;
                // Ctrl-C reaches the children too, and their ending by it is no failure.
                if self.interrupted.load(Ordering::Relaxed) {
                    return Ok(End::Interrupted);
                }
                match status {
                    Some(status) if index == main => {
                        return Ok(End::Exited(process::exit_code(status)));
                    }
                    Some(status) => bail!("{name} ended ({status})"),
                    None if index == main && self.hung_up.swap(false, Ordering::Relaxed) => {
                        hang_up(child);
                    }
                    None => {}
                }
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        // Later programs use earlier ones.
        for Program { child, .. } in self.programs.iter_mut().rev() {
            stop(child);
        }
    }
}

/// Asks `child` to stop, and kills it if it does not.
fn stop(child: &mut Child) {
    let deadline = Instant::now() + TIME_TO_STOP;
    // Once a child has been waited for, its id may be another process's.
    if is_running(child) && interrupt(child) {
        while is_running(child) && Instant::now() < deadline {
            thread::sleep(POLL_INTERVAL);
        }
    }
    if let Err(error) = child.kill().and_then(|()| child.wait()) {
        eprintln!("warning: cannot end process {}: {error}", child.id());
    }
}

fn is_running(child: &mut Child) -> bool {
    matches!(child.try_wait(), Ok(None))
}

fn has_terminal() -> bool {
    io::stdin().is_terminal() || io::stderr().is_terminal()
}

#[cfg(unix)]
fn hang_up(child: &Child) {
    use rustix::process::{Pid, Signal, kill_process};
    // A child that has just ended has nothing to reload.
    let _ = kill_process(Pid::from_child(child), Signal::HUP);
}

#[cfg(not(unix))]
fn hang_up(_: &Child) {}

#[cfg(unix)]
fn interrupt(child: &Child) -> bool {
    use rustix::process::{Pid, Signal, kill_process};
    kill_process(Pid::from_child(child), Signal::INT).is_ok()
}

#[cfg(not(unix))]
fn interrupt(_: &Child) -> bool {
    false
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use rustix::process::{Pid, test_kill_process};

    use super::*;

    /// A supervisor that leaves the signals of the test process alone, with one service running
    /// `script`.
    fn supervising(script: &str) -> (Supervisor, Pid) {
        let mut supervisor = Supervisor::default();
        supervisor.start("the service", &mut shell(script)).unwrap();
        let service = Pid::from_child(&supervisor.programs[0].child);
        (supervisor, service)
    }

    fn shell(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    }

    #[test]
    fn the_main_program_decides_the_exit_code_and_takes_the_services_with_it() {
        let (supervisor, service) = supervising("exec sleep 600");
        assert_eq!(
            supervisor.run("main", &mut shell("exit 7")).unwrap(),
            End::Exited(ExitCode::from(7))
        );
        assert!(test_kill_process(service).is_err());
    }

    #[test]
    fn a_service_that_ends_fails_the_run_even_with_success() {
        let (supervisor, _) = supervising("exit 0");
        let error = supervisor.run("main", &mut shell("exec sleep 600")).unwrap_err();
        assert_eq!(error.to_string(), "the service ended (exit status: 0)");
    }

    #[test]
    fn a_service_that_ends_is_not_waited_for() {
        let (mut supervisor, _) = supervising("exit 3");
        assert_eq!(
            supervisor.wait_until(|| false).unwrap_err().to_string(),
            "the service ended (exit status: 3)"
        );
    }

    #[test]
    fn a_hangup_goes_to_the_main_program_alone() {
        let (supervisor, _) = supervising("exec sleep 600");
        let scratch = tempfile::tempdir().unwrap();
        let (ready, hung_up) = (scratch.path().join("ready"), Arc::clone(&supervisor.hung_up));
        let mut main = shell("trap 'exit 9' HUP; touch ready; while :; do sleep 0.02; done");
        thread::spawn(move || {
            while !ready.exists() {
                thread::sleep(POLL_INTERVAL);
            }
            hung_up.store(true, Ordering::Relaxed);
        });
        let end = supervisor.run("main", main.current_dir(&scratch)).unwrap();
        assert_eq!(end, End::Exited(ExitCode::from(9)));
    }

    #[test]
    fn a_signal_ends_everything() {
        let (supervisor, service) = supervising("exec sleep 600");
        supervisor.interrupted.store(true, Ordering::Relaxed);
        assert_eq!(supervisor.run("main", &mut shell("exec sleep 600")).unwrap(), End::Interrupted);
        assert!(test_kill_process(service).is_err());
    }
}
