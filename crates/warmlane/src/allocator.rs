use std::time::Duration;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const INTERVAL: Duration = Duration::from_secs(1);

/// By default it gives back only whole huge pages, and one small block then keeps 2 MiB.
const MIN_RETURNED_KIB: std::ffi::c_long = 64;

/// The allocator gives back what has been free for some seconds, but by itself it looks only while
/// it is busy.
pub(crate) async fn return_freed_memory() {
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_min_size, MIN_RETURNED_KIB);
    loop {
        tokio::time::sleep(INTERVAL).await;
        mimalloc::collect(false);
    }
}
