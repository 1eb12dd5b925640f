use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};
use warmlane_director::Limits;

/// The memory that this process may use, if its cgroup has a limit.
pub(crate) fn given_bytes() -> Option<usize> {
    cgroup_limit().and_then(|bytes| usize::try_from(bytes).ok())
}

fn cgroup_limit() -> Option<u64> {
    let (mut system, id) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    system.refresh_memory();
    let nothing = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), false, nothing);
    let limit = system.process(id)?.cgroup_limits()?.total_memory;
    // A cgroup without a limit shows the whole machine, which other programs need too.
    (limit < system.total_memory().max(Limits::ASSUMED_MEMORY_BYTES as u64)).then_some(limit)
}
