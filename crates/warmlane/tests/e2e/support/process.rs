use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use super::wait::eventually;

/// A child process. Dropping it kills it, and shows its output if the test is failing.
pub(crate) struct Process {
    name: String,
    child: Child,
    lines: Arc<Mutex<Vec<String>>>,
    reader: JoinHandle<()>,
}

impl Process {
    pub(crate) fn spawn(mut command: Command) -> Self {
        let name = command.get_program().display().to_string();
        let (output, writer) = io::pipe().unwrap();
        command.stdin(Stdio::null()).stdout(writer.try_clone().unwrap()).stderr(writer);
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot run {name}: {error}"));
        let lines = Arc::<Mutex<Vec<String>>>::default();
        let sink = lines.clone();
        let reader = thread::spawn(move || {
            for line in BufReader::new(output).lines().map_while(Result::ok) {
                sink.lock().push(line);
            }
        });
        Self { name, child, lines, reader }
    }

    /// What it has written so far, to standard output and standard error.
    pub(crate) fn lines(&self) -> Vec<String> {
        self.lines_from(0)
    }

    /// Its lines from the one numbered `first` on.
    pub(crate) fn lines_from(&self, first: usize) -> Vec<String> {
        self.lines.lock()[first..].to_vec()
    }

    /// Waits for the first line that contains `text`.
    pub(crate) async fn line_with(&self, text: &str) -> String {
        eventually(&format!("{} to write {text:?}", self.name), async || {
            let has_ended = self.has_ended();
            let line = self.lines().into_iter().find(|line| line.contains(text));
            assert!(line.is_some() || !has_ended, "{} ended without {text:?}", self.name);
            line
        })
        .await
    }

    /// Whether it has closed its output, all of which has been read.
    pub(crate) fn has_ended(&self) -> bool {
        self.reader.is_finished()
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    /// The most memory that it has had at once. Only Linux tells.
    pub(crate) fn peak_resident_bytes(&self) -> Option<usize> {
        cfg!(target_os = "linux").then(|| {
            let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
            let mut words = status.split_whitespace().skip_while(|&word| word != "VmHWM:");
            words.nth(1).unwrap().parse::<usize>().unwrap() << 10
        })
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub(crate) async fn exit_status(&mut self) -> ExitStatus {
        eventually(&format!("{} to exit", self.name), async || {
            self.child.try_wait().unwrap().filter(|_| self.has_ended())
        })
        .await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // These fail only if it has exited already.
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("---- output of {} ----\n{}", self.name, self.lines().join("\n"));
        }
    }
}
