use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result};
use warmlane_config::Loaded;
use warmlane_plugin::runtime::Pipeline;

use crate::output;

macro_rules! shipped {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../profiles/", $name, ".yaml")))),*]
    };
}

/// Our default, and then the published rules that it is compared with.
const SHIPPED: [(&str, &str); 10] = shipped![
    "default",
    "round-robin",
    "least-requests",
    "upstream-default",
    "upstream-sticky",
    "smg-cache-aware",
    "dynamo",
    "lmetric",
    "skywalker",
    "upstream-flow-control"
];

/// A profile that a command was given.
#[derive(Clone, Debug)]
pub struct Profile {
    /// What the user called it.
    pub name: String,
    /// Its YAML or JSON.
    pub text: Vec<u8>,
}

impl Profile {
    /// The file at `path`, or else the shipped profile of that name.
    pub fn find(path: &Path) -> Result<Self> {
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

    /// Builds its plugins without running them.
    pub fn load(&self) -> Result<Loaded> {
        // Nothing polls this runtime, so a task that a plugin spawns never starts.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let _entered = runtime.enter();
        Ok(warmlane_config::load(&self.name, &self.text, &warmlane_system::host())?)
    }

    /// Loads it and prints its warnings.
    pub fn check(&self) -> Result<Pipeline> {
        let loaded = self.load()?;
        for warning in &loaded.warnings {
            output::remark(&format!("warning: {warning}\n"));
        }
        Ok(loaded.pipeline)
    }

    /// The profiles that are built into the binary, the default first.
    pub fn shipped() -> impl Iterator<Item = Self> {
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
