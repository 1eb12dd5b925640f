use std::error::Error;

/// The innermost of `error`'s sources. The outer ones say only which layer it passed.
pub(crate) fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
