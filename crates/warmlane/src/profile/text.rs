//! One profile, from its file or flag to its pipeline.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use warmlane_config::MAX_PROFILE_BYTES;
use warmlane_plugin::Host;
use warmlane_plugin::runtime::{LastingState, Pipeline};
use warmlane_routes::Build;

use super::defaults::Defaults;
use crate::flags::ServerFlags;

const BUILT_IN: &str = include_str!("../../profiles/default.yaml");

/// Where the profile comes from.
#[derive(Clone, Debug)]
pub(crate) enum Origin {
    File(PathBuf),
    Flag(String),
}

impl Origin {
    pub(crate) fn of(flags: &ServerFlags) -> Self {
        let text = || Self::Flag(flags.config_text.clone().unwrap_or_default());
        flags.config_file.clone().map_or_else(text, Self::File)
    }

    pub(crate) fn file(&self) -> Option<&Path> {
        match self {
            Self::File(path) => Some(path),
            Self::Flag(_) => None,
        }
    }

    pub(crate) async fn read(&self, host: &Host) -> anyhow::Result<Profile> {
        Ok(match self {
            Self::File(path) => {
                let (name, text) = (path.display(), host.read_file(path, MAX_PROFILE_BYTES).await);
                let text = text.with_context(|| format!("cannot read the profile {name}"))?;
                Profile { name: name.to_string(), text }
            }
            Self::Flag(text) => {
                Profile { name: "--config-text".into(), text: text.clone().into() }.or_built_in()
            }
        })
    }
}

/// The text of a profile, and what to call it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Profile {
    pub(crate) name: String,
    pub(crate) text: Vec<u8>,
}

impl Profile {
    /// As upstream does at start, this takes no text to mean the built-in profile.
    pub(crate) fn or_built_in(self) -> Self {
        if !self.text.is_empty() {
            return self;
        }
        tracing::info!("using the built-in profile");
        Self { name: "the built-in profile".into(), text: BUILT_IN.into() }
    }

    /// Builds its pipeline, and logs its warnings. With that comes the way to build it again, for another model.
    pub(crate) fn load(
        &self,
        defaults: &Defaults,
        host: &Host,
        inherited: LastingState,
    ) -> anyhow::Result<(Pipeline, Build)> {
        let (name, gates) = (self.name.clone(), defaults.gates.clone());
        let load = move |text: &[u8], host: &Host, inherited| {
            warmlane_config::reload_with_gates(&name, text, host, inherited, &gates)
        };
        // The text as written goes first, so that a problem is reported at its own line.
        let mut loaded = load(&self.text, host, inherited.clone())?;
        for warning in &loaded.warnings {
            tracing::warn!("{warning}");
        }
        let with_flags = defaults.applied_to(&self.text)?;
        if let Some(text) = &with_flags {
            loaded = load(text, host, inherited)
                .context("the profile cannot take the values of the flags")?;
        }
        let text = with_flags.unwrap_or_else(|| self.text.clone());
        Ok((
            loaded.pipeline,
            Arc::new(move |host, inherited| Ok(load(&text, host, inherited)?.pipeline)),
        ))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use warmlane_testkit::TestWorld;

    #[test]
    fn every_shipped_profile_loads_without_a_warning() {
        let files: Vec<_> =
            fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/profiles")).unwrap().collect();
        assert!(files.len() >= 3);
        for path in files.into_iter().map(|file| file.unwrap().path()) {
            let loaded = warmlane_config::load(
                path.to_str().unwrap(),
                &fs::read(&path).unwrap(),
                &TestWorld::new().host(),
            );
            assert_eq!(
                loaded.unwrap().warnings.iter().map(ToString::to_string).collect::<Vec<_>>(),
                [""; 0]
            );
        }
    }
}
