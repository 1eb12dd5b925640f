use std::path::PathBuf;

use clap::Args;

use super::go_syntax::BOOLEAN;

#[derive(Clone, Debug, Args)]
pub(crate) struct ModelFlags {
    /// Whether to ask each pod for its models, and send it only requests for those. If not, any request may go to any pod [default: true]
    #[arg(long, value_name = BOOLEAN)]
    pub(crate) route_by_model: Option<bool>,
    /// The profile of one base model, in place of the main one. It may be repeated, and is reloaded like that one
    #[arg(long, value_name = "MODEL=FILE", value_parser = parse_model_profile)]
    pub(crate) model_profile: Vec<(String, PathBuf)>,
    /// Lets in only the clients whose keys this file lists, each with its tenant, models and limits. It is reloaded when it changes, and on SIGHUP
    #[arg(long, value_name = "FILE")]
    pub(crate) api_keys: Option<PathBuf>,
    /// A file with the key that the pods ask for. It is used to list their models, and with --api-keys it replaces each client's key [default: the variable `WARMLANE_POD_KEY`]
    #[arg(long, value_name = "FILE")]
    pub(crate) pod_key_file: Option<PathBuf>,
    /// Whether a proxy that calls over ext_proc is given that key to send on. Anyone who reaches that port with a client's key could then read it [default: only on localhost]
    #[arg(long, value_name = BOOLEAN)]
    pub(crate) reveal_pod_key: Option<bool>,
}

fn parse_model_profile(text: &str) -> Result<(String, PathBuf), &'static str> {
    let parts = text.split_once('=').filter(|(model, file)| !model.is_empty() && !file.is_empty());
    parts.map(|(model, file)| (model.to_owned(), file.into())).ok_or("expected MODEL=FILE")
}
