//! Every relative link in the manual leads to a file, and its anchor to a heading there.

#![cfg(test)]
#![expect(clippy::disallowed_methods, reason = "this test reads the checkout")]

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

#[test]
fn every_link_in_the_manual_resolves() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let files = [root.to_owned(), root.join("docs")].map(|folder| fs::read_dir(folder).unwrap());
    let files = files.into_iter().flatten().map(|entry| entry.unwrap().path());
    let pages: Vec<PathBuf> = files.filter(|it| it.extension() == Some("md".as_ref())).collect();
    assert!(pages.contains(&root.join("README.md")));
    let broken = pages.iter().map(|page| (page, broken_links(page)));
    let broken: Vec<_> = broken.filter(|(_, links)| !links.is_empty()).collect();
    assert!(broken.is_empty(), "these links lead nowhere: {broken:#?}");
}

#[test]
fn a_missing_file_or_heading_is_found() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("a.md");
    let text = "# The `--big` one, too\n[a](#the---big-one-too) [b](a.md#none) ![c](c.png)\n\
                [d](https://example.com/d) `[e](code.md)`";
    fs::write(&page, text).unwrap();
    assert_eq!(broken_links(&page), ["a.md#none", "c.png"]);
}

fn broken_links(page: &Path) -> Vec<String> {
    let resolves = |link: &str| {
        let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
        let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
        target.exists() && (anchor.is_empty() || anchors(&target).iter().any(|it| it == anchor))
    };
    let text = fs::read_to_string(page).unwrap();
    let links = Parser::new_ext(&text, Options::ENABLE_TABLES).filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => Some(dest_url),
        _ => None,
    });
    links.filter(|link| !link.contains("://") && !resolves(link)).map(String::from).collect()
}

/// The anchors that GitHub gives to the headings of `page`.
fn anchors(page: &Path) -> Vec<String> {
    let (mut anchors, mut heading) = (Vec::new(), String::new());
    for event in Parser::new(&fs::read_to_string(page).unwrap()) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(text) | Event::Code(text) => heading.push_str(&text),
            Event::End(TagEnd::Heading(_)) => {
                heading.retain(|it| it.is_alphanumeric() || " -_".contains(it));
                anchors.push(heading.to_lowercase().replace(' ', "-"));
            }
            _ => {}
        }
    }
    anchors
}
