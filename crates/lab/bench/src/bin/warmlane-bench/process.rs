//! What Linux says of a process.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::process::Child;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

/// A process that is measured. One that the benchmark started ends when this is dropped.
#[derive(Debug)]
pub(crate) struct Process {
    id: u32,
    child: Option<Child>,
    /// The time that each thread had run when it was last seen, so that one that has ended still counts.
    threads: Mutex<BTreeMap<OsString, Duration>>,
}

impl Process {
    pub(crate) fn foreign(id: u32) -> Self {
        Self { id, child: None, threads: Mutex::default() }
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.child.as_mut().is_some_and(|child| !matches!(child.try_wait(), Ok(None)))
    }

    pub(crate) fn signal(&self, signal: Signal) -> Result<()> {
        let child = self.child.as_ref().context("the process is not ours to signal")?;
        Ok(kill_process(Pid::from_child(child), signal)?)
    }

    /// The time that its threads have run, in user and kernel mode. `stat` would round it to 10 ms.
    pub(crate) fn cpu_time(&self) -> Result<Duration> {
        let mut threads = self.threads.lock();
        for thread in fs::read_dir(format!("/proc/{}/task", self.id))?.flatten() {
            // A thread may end meanwhile.
            let Ok(times) = fs::read_to_string(thread.path().join("schedstat")) else { continue };
            let nanoseconds = times.split(' ').next().unwrap_or_default().parse()?;
            threads.insert(thread.file_name(), Duration::from_nanos(nanoseconds));
        }
        let time: Duration = threads.values().sum();
        ensure!(!time.is_zero(), "this kernel does not report threads' times in schedstat");
        Ok(time)
    }

    pub(crate) fn resident_bytes(&self) -> Result<u64> {
        self.memory("VmRSS")
    }

    pub(crate) fn peak_bytes(&self) -> Result<u64> {
        self.memory("VmHWM")
    }

    fn memory(&self, name: &str) -> Result<u64> {
        let status = self.read("status")?;
        Ok(field(&status, name)?.trim_end_matches(" kB").parse::<u64>()? * 1024)
    }

    fn read(&self, file: &str) -> Result<String> {
        let path = format!("/proc/{}/{file}", self.id);
        fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))
    }
}

impl From<Child> for Process {
    fn from(child: Child) -> Self {
        Self { id: child.id(), child: Some(child), threads: Mutex::default() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            // These fail only if it has ended already.
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

pub(crate) fn describe_machine() -> Result<String> {
    let processors = fs::read_to_string("/proc/cpuinfo").context("the benchmark needs Linux")?;
    let model = field(&processors, "model name").unwrap_or(std::env::consts::ARCH);
    Ok(format!("{model}, {} cores", thread::available_parallelism()?))
}

fn field<'a>(text: &'a str, name: &str) -> Result<&'a str> {
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields
        .find(|(key, _)| key.trim() == name)
        .map(|(_, value)| value.trim())
        .with_context(|| format!("no {name}"))
}
