//! Shows what a new plugin does, by sending the same chats through the demo without it and with it.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use crate::custom_binary::{self, Features};
use crate::demo::Demo;
use crate::workspace::Build;

const CHATS: usize = 12;

pub(super) fn show(name: &str, folder: &Path) -> Result<()> {
    let program = custom_binary::build(&[folder.to_owned()], Build::Quick, Features::Lab)?;
    println!("\n{CHATS} chats in the demo went to:");
    println!("  without {name}: {}", tally(&Demo::start(&program, None)?)?);
    let demo = Demo::start(&program, Some(&folder.join("profile.yaml")))?;
    println!("  with {name}:    {}", tally(&demo)?);
    // The server's own series of a plugin only say how long its hooks took.
    let (metrics, label) = (demo.metrics()?, format!("plugin_type=\"{name}\""));
    for series in
        metrics.lines().filter(|it| it.contains(&label) && !it.contains("plugin_duration"))
    {
        println!("  {series}");
    }
    Ok(())
}

fn tally(demo: &Demo) -> Result<String> {
    let mut counts = BTreeMap::<String, usize>::new();
    for pod in demo.chat(CHATS)? {
        *counts.entry(pod).or_default() += 1;
    }
    Ok(counts.iter().map(|(pod, count)| format!("{pod} × {count}")).collect::<Vec<_>>().join(", "))
}
