//! A limit on memory that the kernel enforces.

use std::path::PathBuf;
use std::process::Command;
use std::{fs, io};

use tempfile::TempDir;

/// A child of the test's own cgroup, so that the limits of that one still hold. Drop it after its
/// processes.
pub(super) struct Cgroup(PathBuf);

impl Cgroup {
    pub(super) fn new(limit_bytes: usize) -> io::Result<Self> {
        let groups = fs::read_to_string("/proc/self/cgroup")?;
        let path_after = |mark| groups.lines().find_map(|line| Some(line.split_once(mark)?.1));
        let (parent, limit_file) = match (path_after(":memory:"), path_after("0::")) {
            (Some(v1), _) => (format!("/sys/fs/cgroup/memory{v1}"), "memory.limit_in_bytes"),
            (_, Some(v2)) => (format!("/sys/fs/cgroup{v2}"), "memory.max"),
            _ => return Err(io::ErrorKind::Unsupported.into()),
        };
        let group = Self(TempDir::with_prefix_in("warmlane-test-", parent)?.keep());
        fs::write(group.0.join(limit_file), limit_bytes.to_string())?;
        Ok(group)
    }

    /// `command`, to be run in this cgroup from its start.
    pub(super) fn confine(&self, command: &Command) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"echo $$ > "$0" && exec "$@""#]).arg(self.0.join("cgroup.procs"));
        shell.arg(command.get_program()).args(command.get_args());
        shell
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}
