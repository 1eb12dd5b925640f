//! The plugins that run, without their parameters.

use std::time::Duration;

use serde::Serialize;
use warmlane_plugin::runtime::{Listing, Pipeline, Profile};

use super::redaction::without_parameters;
use super::words::milliseconds;
use crate::ProfileStatus;

#[derive(Debug, Serialize)]
pub(super) struct PipelineView {
    source: String,
    age_ms: f64,
    reload_error: Option<String>,
    plugins: Vec<PluginView>,
    profiles: Vec<ProfileView>,
}

/// A plugin without its parameters, which may hold secrets.
#[derive(Debug, Serialize)]
struct PluginView {
    name: String,
    r#type: &'static str,
    roles: &'static [&'static str],
    is_implied: bool,
}

#[derive(Debug, Serialize)]
struct ProfileView {
    name: String,
    filters: Vec<String>,
    scorers: Vec<Weighted>,
    picker: String,
}

#[derive(Debug, Serialize)]
struct Weighted {
    name: String,
    weight: f64,
}

impl PipelineView {
    pub(super) fn new(pipeline: &Pipeline, status: ProfileStatus) -> Self {
        Self {
            source: status.name,
            age_ms: milliseconds(status.loaded_at.elapsed().unwrap_or(Duration::ZERO)),
            reload_error: status.error.as_deref().map(without_parameters),
            plugins: pipeline.plugins.iter().map(PluginView::new).collect(),
            profiles: pipeline.profiles.iter().map(ProfileView::new).collect(),
        }
    }
}

impl PluginView {
    fn new(plugin: &Listing) -> Self {
        Self {
            name: plugin.name.to_string(),
            r#type: plugin.registration.type_name(),
            roles: plugin.registration.roles(),
            is_implied: plugin.is_implied,
        }
    }
}

impl ProfileView {
    fn new(profile: &Profile) -> Self {
        let scorers = profile.scorers.iter();
        Self {
            name: profile.name.to_string(),
            filters: profile.filters.iter().map(|filter| filter.name.to_string()).collect(),
            scorers: scorers
                .map(|(scorer, weight)| Weighted { name: scorer.name.to_string(), weight: *weight })
                .collect(),
            picker: profile.picker.name.to_string(),
        }
    }
}
