use anyhow::Context;
use warmlane_plugin::Host;
use warmlane_plugin::runtime::Pipeline;

use crate::flags::ServerFlags;

const BUILT_IN: &str = include_str!("../profiles/default.yaml");
const MAX_FILE_BYTES: usize = 4 << 20;

/// Builds the pipeline of the profile that `flags` name, with any recorder, and logs its warnings.
pub(crate) async fn load(flags: &ServerFlags, host: &Host) -> anyhow::Result<Pipeline> {
    let (name, text) = match &flags.config_file {
        Some(path) => {
            let text = host.read_file(path, MAX_FILE_BYTES).await;
            (
                path.display().to_string(),
                text.with_context(|| format!("cannot read the profile {}", path.display()))?,
            )
        }
        None => {
            ("--config-text".to_owned(), flags.config_text.clone().unwrap_or_default().into_bytes())
        }
    };
    let mut loaded = if text.is_empty() {
        tracing::info!("using the built-in profile");
        warmlane_config::load("the built-in profile", BUILT_IN.as_bytes(), host)?
    } else {
        warmlane_config::load(&name, &text, host)?
    };
    for warning in &loaded.warnings {
        tracing::warn!("{warning}");
    }
    if let Some(path) = &flags.record_trace {
        warmlane_recorder::attach(path, host, &mut loaded.pipeline, &mut loaded.slots)
            .with_context(|| format!("cannot record to {}", path.display()))?;
    }
    Ok(loaded.pipeline)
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
