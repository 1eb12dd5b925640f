//! `warmlane plugins` and `warmlane schema`: the plugins' reference, from their config structs.

mod entry;
mod markdown;
mod terminal;

use anyhow::{Error, Result};
use warmlane_config::catalogue;
use warmlane_plugin::runtime::Registration;

use self::entry::Entry;
use crate::output;

/// The arguments of `warmlane plugins`.
#[derive(Debug, clap::Args)]
pub struct Plugins {
    /// Describes this type and its parameters in full
    #[arg(value_name = "TYPE")]
    type_name: Option<String>,
    /// Describes every type in full, as a Markdown page
    #[arg(long, conflicts_with = "type_name")]
    markdown: bool,
}

impl Plugins {
    /// Prints what was asked for.
    pub fn run(self) -> Result<()> {
        if let Some(type_name) = &self.type_name {
            let found = catalogue::find(&Registration::all(), type_name).map_err(Error::msg)?;
            return output::print(terminal::Detail(&Entry::of(found)).to_string());
        }
        let types = catalogue::all().map_err(Error::msg)?;
        let mut entries: Vec<Entry> = types.into_iter().map(Entry::of).collect();
        entries.sort_by_key(|entry| entry.section);
        output::print(if self.markdown {
            markdown::Page(&entries).to_string()
        } else {
            terminal::List(&entries).to_string()
        })
    }
}

/// The arguments of `warmlane schema`.
#[derive(Debug, clap::Args)]
#[non_exhaustive]
pub struct Schema {}

impl Schema {
    /// Prints the JSON Schema of a profile.
    pub fn run(self) -> Result<()> {
        let types = catalogue::all().map_err(Error::msg)?;
        output::print(format!("{:#}\n", warmlane_config::schema(&types)))
    }
}
