//! The main profile and the models' own, read and built together.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use warmlane_plugin::Host;
use warmlane_plugin::runtime::{LastingState, Pipeline};
use warmlane_routes::Profiles;

use super::defaults::Defaults;
use super::text::{Origin, Profile};
use crate::flags::ServerFlags;

/// Where the profiles come from.
#[derive(Debug)]
pub(crate) struct Origins {
    main: Origin,
    by_model: BTreeMap<String, Origin>,
    defaults: Defaults,
    api_keys: Option<PathBuf>,
}

/// What they said at one time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Texts {
    pub(crate) main: Profile,
    by_model: BTreeMap<String, Profile>,
}

impl Origins {
    pub(crate) fn of(flags: &ServerFlags) -> anyhow::Result<Self> {
        let (models, mut by_model) = (&flags.models, BTreeMap::new());
        for (model, file) in &models.model_profile {
            ensure!(models.route_by_model != Some(false), "--model-profile needs --route-by-model");
            let is_new = by_model.insert(model.clone(), Origin::File(file.clone())).is_none();
            ensure!(is_new, "--model-profile is given twice for {model}");
        }
        let (main, defaults) = (Origin::of(flags), Defaults::of(flags));
        Ok(Self { main, by_model, defaults, api_keys: models.api_keys.clone() })
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = &Path> {
        self.by_model.values().chain([&self.main]).filter_map(Origin::file)
    }

    pub(crate) async fn read(&self, host: &Host) -> anyhow::Result<Texts> {
        let mut by_model = BTreeMap::new();
        for (model, origin) in &self.by_model {
            by_model.insert(model.clone(), origin.read(host).await?);
        }
        Ok(Texts { main: self.main.read(host).await?, by_model })
    }

    /// Checks every profile of the `texts`, and builds the main route's pipeline for its `host`.
    pub(crate) fn load(
        &self,
        texts: &Texts,
        host: &Host,
        inherited: LastingState,
    ) -> anyhow::Result<(Profiles, Pipeline)> {
        let mut by_model = BTreeMap::new();
        for (model, profile) in &texts.by_model {
            let (pipeline, build) =
                profile.load(&self.defaults, &host.child(), LastingState::default())?;
            check_model_profile(&profile.name, &pipeline)?;
            by_model.insert(model.clone(), build);
        }
        let defaults = self.defaults.clone().with_keys(self.api_keys.as_deref());
        let (pipeline, main) = texts.main.load(&defaults, host, inherited)?;
        let file = pipeline.authenticator.as_ref().and_then(|it| it.plugin.file());
        ensure!(
            self.api_keys.is_none() || self.api_keys.as_deref() == file,
            "--api-keys and {} name different files of keys",
            texts.main.name
        );
        Ok((Profiles { main, by_model }, pipeline))
    }
}

/// Some plugins run before a request's model is known, and so only those of the main profile do.
fn check_model_profile(name: &str, pipeline: &Pipeline) -> anyhow::Result<()> {
    ensure!(
        pipeline.authenticator.is_none(),
        "{name} is a model's profile, and only the main profile may have an authenticator"
    );
    for (part, is_there) in [
        ("discovery", pipeline.data_layer.discovery.is_some()),
        ("modelRewrites", pipeline.policies.rewritings().next().is_some()),
        ("parsers", !pipeline.parsers.is_empty()),
        ("identifiers", !pipeline.identifiers.is_empty()),
    ] {
        if is_there {
            tracing::warn!(
                "{name} is a model's profile, so the main profile's {part} count in place of its own"
            );
        }
    }
    Ok(())
}
