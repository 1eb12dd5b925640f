use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result};
use warmlane_plugin::runtime::Pipeline;

use crate::output;

macro_rules! shipped {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../configs/profiles/", $name, ".yaml")))),*]
    };
}

/// Our default, and then the published rules that it is compared with.
pub(crate) const SHIPPED: [(&str, &str); 8] = shipped![
    "default",
    "round-robin",
    "least-requests",
    "upstream-default",
    "upstream-sticky",
    "smg-cache-aware",
    "dynamo",
    "lmetric"
];

/// A profile to replay with.
#[derive(Clone, Debug)]
pub(crate) struct Profile {
    /// What the user called it.
    pub(crate) name: String,
    pub(crate) text: Vec<u8>,
}

impl Profile {
    /// The file at `path`, or else the shipped profile of that name.
    pub(crate) fn find(path: &Path) -> Result<Self> {
        let name = if path == "-" { "standard input".into() } else { path.display().to_string() };
        if let Some(shipped) =
            Self::shipped().find(|shipped| shipped.name == name && !path.is_file())
        {
            return Ok(shipped);
        }
        let names = SHIPPED.map(|(name, _)| name).join(", ");
        let text = read(path).with_context(|| {
            format!("cannot read the profile {name} (the shipped ones are {names})")
        })?;
        Ok(Self { name, text })
    }

    /// Loads it and shows its warnings, which replays do not.
    pub(crate) fn check(&self) -> Result<Pipeline> {
        let loaded = warmlane_replay::inspect(&self.name, &self.text)?;
        for warning in &loaded.warnings {
            output::remark(&format!("warning: {warning}\n"));
        }
        Ok(loaded.pipeline)
    }

    pub(crate) fn shipped() -> impl Iterator<Item = Self> {
        SHIPPED.into_iter().map(|(name, text)| Self { name: name.to_owned(), text: text.into() })
    }
}

/// Reads one byte more than a profile may have, so that loading can name the limit.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut text = Vec::new();
    source.take(warmlane_yaml::MAX_BYTES as u64 + 1).read_to_end(&mut text)?;
    Ok(text)
}
