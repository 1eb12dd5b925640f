use std::time::SystemTime;

/// Which profile is in use, and whether a later one was refused.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProfileStatus {
    /// Where it came from.
    pub name: String,
    /// When it took effect.
    pub(crate) loaded_at: SystemTime,
    /// Why the latest reload failed, if it did.
    pub error: Option<String>,
}

impl ProfileStatus {
    /// The profile `name` has just taken effect.
    pub fn loaded(name: &str) -> Self {
        Self { name: name.to_owned(), loaded_at: SystemTime::now(), error: None }
    }
}
