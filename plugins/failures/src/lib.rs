//! The default policies for what follows a failed attempt: whether to retry, and whom to blame.

mod progress_health;
mod recent;
mod safe_retry;
