//! Reads the key that the pods ask for.

use std::{env, fs};

use anyhow::Context;
use warmlane_director::PodKey;

use crate::flags::ModelFlags;

const VARIABLE: &str = "WARMLANE_POD_KEY";

pub(crate) fn read(flags: &ModelFlags) -> anyhow::Result<Option<PodKey>> {
    let (source, text) = match &flags.pod_key_file {
        Some(path) => {
            let name = path.display().to_string();
            let text = fs::read_to_string(path).with_context(|| format!("cannot read {name}"))?;
            (name, text)
        }
        None => match env::var(VARIABLE) {
            Ok(text) if !text.is_empty() => (VARIABLE.to_owned(), text),
            _ => return Ok(None),
        },
    };
    let key = PodKey::new(text.trim_start_matches('\u{FEFF}').trim());
    key.map(Some)
        .with_context(|| format!("{source} must hold the pods' key alone, as one word of ASCII"))
}
