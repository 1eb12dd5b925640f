use std::time::Duration;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const INTERVAL: Duration = Duration::from_secs(1);

/// The allocator gives back what has been free for some seconds, but by itself it looks only while
/// it is busy.
pub(crate) async fn return_freed_memory() {
    loop {
        tokio::time::sleep(INTERVAL).await;
        mimalloc::collect(false);
    }
}
