//! No files of one crate use each other's items in a circle.
//!
//! A name counts against the file that defines it, however it is re-exported. Declaring a module or
//! re-exporting an item is no use of it, and code under `#[cfg(test)]` is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, ItemMod, ItemUse, Macro, UseTree, Visibility};

use crate::packages::PACKAGES;

#[test]
fn no_crate_has_a_circle_of_files() {
    let roots: Vec<_> = PACKAGES.iter().flat_map(|package| &package.roots).collect();
    assert!(roots.len() >= PACKAGES.len(), "the scan missed some crates");
    let uses: Vec<_> = roots.into_iter().flat_map(|root| uses_in_circles(root)).collect();
    assert!(uses.is_empty(), "move what these files share to a file of its own: {uses:#?}");
}

#[test]
fn a_circle_is_found_however_it_is_spelt() {
    let root = "mod a; mod b; pub use a::{A as Renamed}; pub use b::B;";
    for (b, is_circle) in [
        ("use crate::a::A;", true),
        ("use crate::{Renamed};", true),
        ("use super::a::{self}; fn f() { a::g() }", true),
        ("use crate::a::*;", true),
        ("fn f() { use crate::Renamed; }", true),
        ("fn f() { assert!(matches!(x, crate::a::A)) }", true),
        ("pub use crate::a::A; struct B(A);", true),
        ("mod inline { use super::super::a::A; }", true),
        ("pub use crate::a::A;", false),
        ("use other::a::A; /** [`crate::a::A`] */ struct B;", false),
        ("#[cfg(test)] mod tests { use crate::a::A; }", false),
    ] {
        let files = [("lib.rs", root), ("a.rs", "use crate::B;"), ("b.rs", b)];
        assert_eq!(check(&files).len(), if is_circle { 2 } else { 0 }, "{b}");
    }
}

#[test]
fn a_parent_and_its_child_may_not_use_each_other() {
    let check =
        |parent| check(&[("lib.rs", "mod a;"), ("a.rs", parent), ("a/b.rs", "use super::A;")]);
    assert_eq!(check("mod b; pub use b::B; struct A;").len(), 0);
    assert_eq!(check("mod b; struct A(b::B);").len(), 2);
}

#[test]
fn only_the_uses_within_a_long_circle_are_reported() {
    let uses = check(&[
        ("lib.rs", "mod a; mod b; mod c; use a::A;"),
        ("a.rs", "use crate::b::B;"),
        ("b.rs", "use crate::c::C;"),
        ("c.rs", "use crate::a::A;"),
    ]);
    assert_eq!(uses.len(), 3, "{uses:?}");
    assert!(uses[0].ends_with("a.rs uses crate::b::B"), "{uses:?}");
}

fn check(files: &[(&str, &str)]) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("a")).unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    uses_in_circles(&folder.path().join("lib.rs"))
}

/// A line for each step of each circle, in the crate whose root is the file `root`.
fn uses_in_circles(root: &Path) -> Vec<String> {
    let folder = root.parent().unwrap().to_owned();
    let mut reader = Reader { folder, modules: BTreeMap::new(), current: Vec::new() };
    reader.read(root.to_owned());
    let mut uses = BTreeMap::new();
    for (name, module) in &reader.modules {
        for path in &module.paths {
            if let Some(file) = reader.file_of(name, path, true).filter(|it| *it != module.file) {
                uses.entry((&*module.file, file)).or_insert(path);
            }
        }
    }
    let reaches = |start: &Path, goal: &Path| {
        let (mut seen, mut open) = (BTreeSet::new(), vec![start]);
        while let Some(file) = open.pop() {
            let next = uses.keys().filter(|(from, _)| *from == file).map(|&(_, to)| to);
            open.extend(next.filter(|&to| seen.insert(to)));
        }
        seen.contains(goal)
    };
    let circular = uses.iter().filter(|((from, to), _)| reaches(to, from));
    circular
        .map(|((from, _), path)| format!("{} uses {}", from.display(), path.join("::")))
        .collect()
}

type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    file: PathBuf,
    /// What each name that `use` brings in stands for.
    imports: BTreeMap<String, Segments>,
    /// The paths in its code, and those that it imports for itself.
    paths: Vec<Segments>,
}

/// Collects the modules of one crate.
struct Reader {
    folder: PathBuf,
    modules: BTreeMap<Segments, Module>,
    current: Segments,
}

impl Reader {
    fn read(&mut self, file: PathBuf) {
        let syntax = syn::parse_file(&fs::read_to_string(&file).unwrap()).unwrap();
        self.module().file = file;
        self.visit_file(&syntax);
    }

    fn module(&mut self) -> &mut Module {
        self.modules.entry(self.current.clone()).or_default()
    }

    /// The file that defines the item that `path` names in `module`. If the path `is_whole`, an unknown
    /// first segment is local or another crate's; if not, it is an item of `module`.
    fn file_of(&self, module: &[String], path: &[String], is_whole: bool) -> Option<&Path> {
        let (first, rest) = path.split_first()?;
        let (here, child) = (&self.modules[module], [module, &path[..1]].concat());
        let is_child = self.modules.contains_key(&child);
        match (first.as_str(), here.imports.get(first)) {
            ("crate", _) => self.file_of(&[], rest, false),
            ("super", _) => self.file_of(module.split_last()?.1, rest, false),
            ("self", _) => self.file_of(module, rest, false),
            _ if is_child && !rest.is_empty() => self.file_of(&child, rest, false),
            // As in `use anyhow::anyhow`.
            (_, Some(import)) if import[0] == *first && !is_child => None,
            (_, Some(import)) => self.file_of(module, &[import, rest].concat(), true),
            _ => (!is_whole && !is_child).then_some(&here.file),
        }
    }

    fn import(&mut self, tree: &UseTree, mut path: Segments, is_export: bool) {
        let (ident, name) = match tree {
            UseTree::Path(inner) => {
                path.push(inner.ident.to_string());
                return self.import(&inner.tree, path, is_export);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|it| self.import(it, path.clone(), is_export));
            }
            // Its names are unknown, so even a re-export counts as a use.
            UseTree::Glob(_) => return self.module().paths.push([path, vec!["*".into()]].concat()),
            UseTree::Name(it) => (&it.ident, None),
            UseTree::Rename(it) => (&it.ident, Some(it.rename.to_string())),
        };
        path.extend((ident != "self").then(|| ident.to_string()));
        self.module().paths.extend((!is_export).then(|| path.clone()));
        let name = name.unwrap_or_else(|| path[path.len() - 1].clone());
        self.module().imports.insert(name, path);
    }

    /// Finds each `a::b` in a macro's arguments, which `syn` does not parse.
    fn scan(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Vec::new(), 0);
        for token in tokens {
            match token {
                TokenTree::Punct(it) if it.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(ident) if colons == 2 => {
                    path.push(ident.to_string());
                    self.module().paths.push(path.clone());
                }
                TokenTree::Ident(ident) => path = vec![ident.to_string()],
                TokenTree::Group(group) => self.scan(group.stream()),
                _ => path.clear(),
            }
            colons = 0;
        }
    }
}

impl Visit<'_> for Reader {
    fn visit_item_mod(&mut self, item: &ItemMod) {
        if is_for_tests(&item.attrs) {
            return;
        }
        let outer_file = self.module().file.clone();
        self.current.push(item.ident.to_string());
        if item.content.is_some() {
            self.module().file = outer_file;
            visit::visit_item_mod(self, item);
        } else {
            self.read(self.folder.join(self.current.join("/")).with_extension("rs"));
        }
        self.current.pop();
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        if !is_for_tests(&item.attrs) {
            self.import(&item.tree, Vec::new(), !matches!(item.vis, Visibility::Inherited));
        }
    }

    fn visit_item_fn(&mut self, item: &syn::ItemFn) {
        if !is_for_tests(&item.attrs) {
            visit::visit_item_fn(self, item);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.module().paths.push(path.segments.iter().map(|it| it.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &Macro) {
        self.scan(call.tokens.clone());
    }
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let lists = attributes.iter().filter_map(|it| it.meta.require_list().ok());
    let mut conditions = lists.filter(|it| it.path.is_ident("cfg")).map(|it| it.tokens.to_string());
    conditions.any(|it| it == "test" || it.replace(' ', "").starts_with("all(test,"))
}
