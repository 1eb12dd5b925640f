/// Any error. `?` converts to it, and so does `"text".into()`.
///
/// ```
/// # use warmlane_plugin::Error;
/// fn queue_length(page: &[u8]) -> Result<u32, Error> {
///     let number = str::from_utf8(page)?.strip_prefix("queue ").ok_or("the page has no queue")?;
///     Ok(number.parse()?)
/// }
///
/// assert_eq!(queue_length(b"queue 3")?, 3);
/// assert_eq!(queue_length(b"").unwrap_err().to_string(), "the page has no queue");
/// # Ok::<(), Error>(())
/// ```
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// An error from [`Plugin::build`](crate::Plugin::build) that is reported at the line of one parameter.
///
/// ```
/// # use warmlane_plugin::InvalidParameter;
/// let sample_rate = 1.5;
/// let is_share = (0.0..=1.0).contains(&sample_rate);
/// let error = InvalidParameter::check("sampleRate", is_share, "must be from 0 to 1").unwrap_err();
/// assert_eq!((error.name(), error.problem()), ("sampleRate", "must be from 0 to 1"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name}: {problem}")]
pub struct InvalidParameter {
    name: &'static str,
    problem: String,
}

impl InvalidParameter {
    /// The parameter `name`, as spelt in YAML, has this `problem`.
    pub fn new(name: &'static str, problem: impl Into<String>) -> Self {
        Self { name, problem: problem.into() }
    }

    /// Fails unless the parameter `name` `is_valid`. `rule` says what it must be.
    pub fn check(name: &'static str, is_valid: bool, rule: &str) -> Result<(), Self> {
        if is_valid { Ok(()) } else { Err(Self::new(name, rule)) }
    }

    /// The parameter's name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// What is wrong with it.
    pub fn problem(&self) -> &str {
        &self.problem
    }
}
