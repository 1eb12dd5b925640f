//! Every item that a plugin's author can import has an example in its rustdoc.
//!
//! rustdoc's own lint for this is unstable. Reading lines is enough, since rustfmt starts each
//! top-level item at the margin.

use std::fs;
use std::path::{Path, PathBuf};

use crate::packages::PACKAGES;

#[test]
fn every_item_of_the_plugin_api_has_an_example() {
    let items: Vec<Item> = ["plugin", "testkit"].into_iter().flat_map(public_items).collect();
    for name in ["Scorer", "Usage", "Counter", "GoDuration", "config", "register", "chat"] {
        assert!(items.iter().any(|item| item.name == name), "the scan missed `{name}`");
    }
    let lacking = items.iter().filter(|item| !item.is_hidden() && !item.has_example());
    let lacking: Vec<&str> = lacking.map(|item| item.name.as_str()).collect();
    assert!(lacking.is_empty(), "give these an example, or #[doc(hidden)]: {lacking:?}");
}

#[test]
fn only_code_that_is_compiled_counts_as_an_example() {
    let has_example = |fence| {
        let source = format!("/// ```{fence}\n/// one();\n/// ```\n#[must_use]\npub fn one() {{}}");
        items(&source)[0].has_example()
    };
    assert_eq!(["", "no_run"].map(has_example), [true; 2]);
    assert_eq!(["text", "ignore", "compile_fail"].map(has_example), [false; 3]);
}

/// A top-level statement that starts with `pub`, or an exported macro.
#[derive(Clone)]
struct Item {
    /// For a `pub use`, the whole of its path.
    name: String,
    is_use: bool,
    /// Its doc comment and attributes.
    preamble: Vec<String>,
}

impl Item {
    fn is_hidden(&self) -> bool {
        self.preamble.iter().any(|line| line == "#[doc(hidden)]")
    }

    fn has_example(&self) -> bool {
        let fences = self.preamble.iter().filter_map(|line| line.strip_prefix("/// ```"));
        fences.step_by(2).any(|opening| matches!(opening, "" | "no_run"))
    }
}

/// What the root of the crate `warmlane-<name>` offers, less the re-exports of other projects' items.
fn public_items(name: &str) -> Vec<Item> {
    let package = PACKAGES.iter().find(|it| it.name == format!("warmlane-{name}")).unwrap();
    let source = package.roots[0].parent().unwrap();
    let read = |file: PathBuf| items(&fs::read_to_string(file).unwrap());
    let defined: Vec<Item> = files(source).into_iter().flat_map(read).collect();
    let (uses, mut public): (Vec<_>, Vec<_>) =
        read(source.join("lib.rs")).into_iter().partition(|item| item.is_use);
    let is_macro = |item: &&Item| item.preamble.iter().any(|line| line == "#[macro_export]");
    public.extend(defined.iter().filter(is_macro).cloned());

    for export in uses.into_iter().filter(|export| !export.is_hidden()) {
        let Some((path, names)) = export.name.rsplit_once("::") else { continue };
        let root = path.split("::").next().unwrap();
        let offered = match root.strip_prefix("warmlane_") {
            Some(other) => public_items(other),
            None if source.join(root).with_extension("rs").exists() => defined.clone(),
            None => continue,
        };
        for name in names.split(['{', '}', ',', ' ']).filter(|name| !name.is_empty()) {
            for item in offered.iter().filter(|item| name == "*" || item.name == name) {
                // rustdoc shows the comment of a re-export before that of the item.
                let preamble = [&export.preamble[..], &item.preamble].concat();
                public.push(Item { preamble, ..item.clone() });
            }
        }
    }
    public
}

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

fn items(source: &str) -> Vec<Item> {
    const KEYWORDS: [&str; 9] =
        ["async", "const", "enum", "fn", "mod", "static", "struct", "trait", "type"];
    let (mut items, mut preamble) = (Vec::new(), Vec::new());
    let mut lines = source.lines();
    while let Some(line) = lines.next() {
        // The last two continue an attribute of several lines.
        if ["///", "#[", " ", ")]"].iter().any(|start| line.starts_with(start)) {
            preamble.extend((!line.starts_with(' ')).then(|| line.to_owned()));
            continue;
        }
        let preamble = std::mem::take(&mut preamble);
        if let Some(path) = line.strip_prefix("pub use ") {
            let mut name = path.to_owned();
            while !name.ends_with(';') {
                name += lines.next().unwrap();
            }
            name.pop();
            items.push(Item { name, is_use: true, preamble });
        } else if let Some(rest) = line.strip_prefix("pub ").or(line.strip_prefix("macro_rules! "))
        {
            let mut words = rest.split(|it: char| !it.is_alphanumeric() && it != '_');
            let name = words.find(|word| !KEYWORDS.contains(word)).unwrap().to_owned();
            items.push(Item { name, is_use: false, preamble });
        }
    }
    items
}
