//! `cargo xtask new-plugin`: a crate outside the workspace, from `xtask/templates/`.

mod name;
mod showing;

use std::borrow::Cow;
use std::path::{self, Component, Path, PathBuf};
use std::process::ExitCode;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use toml_edit::{DocumentMut, InlineTable, value};

use crate::standalone::{self, RootManifest};
use crate::workspace;

#[derive(clap::Args)]
pub(crate) struct NewPlugin {
    /// The name of the crate, and the plugin's type in a profile
    name: String,
    /// What the plugin does
    #[arg(long)]
    kind: Kind,
    /// The crate's own folder, which must be new or empty [default: ./NAME]
    #[arg(long, value_name = "PATH")]
    dir: Option<PathBuf>,
    /// Depend on Warmlane at this git URL, not on this checkout
    #[arg(long, value_name = "URL", value_parser = NonEmptyStringValueParser::new())]
    git: Option<String>,
    /// The commit or tag to take from --git
    #[arg(long, requires = "git", value_parser = NonEmptyStringValueParser::new())]
    rev: Option<String>,
    /// Only write the crate, without building it and showing it in the demo
    #[arg(long)]
    no_demo: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Kind {
    /// Says how well each pod suits a request
    Scorer,
    /// Removes pods that should not take a request
    Filter,
    /// Watches answers and their usage
    PostResponse,
}

impl NewPlugin {
    /// A crate in `folder` that depends on this checkout.
    pub(crate) fn local(name: &str, kind: Kind, folder: &Path) -> Self {
        Self {
            name: name.to_owned(),
            kind,
            dir: Some(folder.to_owned()),
            git: None,
            rev: None,
            no_demo: true,
        }
    }

    /// The same crate, which takes Warmlane from the `git` URL.
    pub(crate) fn on_git(self, git: String) -> Self {
        Self { git: Some(git), ..self }
    }

    pub(crate) fn run(self) -> Result<ExitCode> {
        let folder = self.write()?;
        println!("Wrote {}. The plugin is src/lib.rs.", self.name);
        if !self.no_demo {
            showing::show(&self.name, &folder)
                .context("the crate is written, but cannot be shown")?;
        }
        let [dir, profile, manifest] =
            [&folder, &folder.join("profile.yaml"), &folder.join("Cargo.toml")]
                .map(|path| shlex::try_quote(&path.to_string_lossy()).map(Cow::into_owned));
        let (run, profile) = (format!("cargo xtask run --plugin {}", dir?), profile?);
        println!(
            "\nAfter an edit, test it, watch it in the demo, and compare it with the default:\n"
        );
        println!("  cargo test --manifest-path {} --no-default-features", manifest?);
        println!("  {run} --profile {profile}");
        println!("  {run} simulate --workload agents --profile {profile} --profile default");
        Ok(ExitCode::SUCCESS)
    }

    /// Writes the crate, and returns its folder.
    pub(crate) fn write(&self) -> Result<PathBuf> {
        name::check(&self.name)?;
        let folder = resolve(self.dir.as_deref().unwrap_or(self.name.as_ref()))?;
        check_folder(&folder)?;

        let (source, profile) = self.kind.templates();
        let files = [
            ("Cargo.toml", self.manifest()?),
            ("src/lib.rs", self.fill(source)),
            ("src/main.rs", standalone::main_source([&*self.name.replace('-', "_")])),
            ("profile.yaml", self.fill(profile)),
            ("README.md", self.fill(include_str!("../templates/README.md"))),
            (".gitignore", "/target\n".to_owned()),
            // Cargo keeps these versions, which are known to work, and drops what it does not need.
            ("Cargo.lock", workspace::read("Cargo.lock")?),
            ("clippy.toml", workspace::read("clippy.toml")?),
            ("rustfmt.toml", workspace::read("rustfmt.toml")?),
        ];
        for (file, text) in files {
            standalone::write(&folder.join(file), &text)?;
        }
        Ok(folder)
    }

    fn manifest(&self) -> Result<String> {
        let ours = RootManifest::read()?;
        let mut manifest: DocumentMut = self
            .fill(include_str!("../templates/manifest.toml"))
            .replace("{{edition}}", ours.shared("edition")?)
            .replace("{{rust-version}}", ours.shared("rust-version")?)
            .parse()?;
        for (table, package) in [
            ("dependencies", "warmlane"),
            ("dependencies", "warmlane-plugin"),
            ("dev-dependencies", "warmlane-testkit"),
        ] {
            let mut dependency = match &self.git {
                Some(url) => InlineTable::from_iter([("git", url)]),
                None => ours.dependency_on(package)?,
            };
            dependency.extend(self.rev.iter().map(|rev| ("rev", rev)));
            dependency.extend((package == "warmlane").then_some(("optional", true)));
            manifest[table][package] = value(dependency);
        }
        Ok(ours.with_profiles(&manifest))
    }

    fn fill(&self, template: &str) -> String {
        template.replace("{{name}}", &self.name)
    }
}

impl Kind {
    /// Its `lib.rs` and its profile.
    fn templates(self) -> (&'static str, &'static str) {
        macro_rules! templates {
            ($kind:literal) => {
                (
                    include_str!(concat!("../templates/", $kind, "/lib.rs")),
                    include_str!(concat!("../templates/", $kind, "/profile.yaml")),
                )
            };
        }
        match self {
            Self::Scorer => templates!("scorer"),
            Self::Filter => templates!("filter"),
            Self::PostResponse => templates!("post-response"),
        }
    }
}

/// The real place of `folder`, which need not exist.
fn resolve(folder: &Path) -> Result<PathBuf> {
    let mut real = PathBuf::new();
    for part in path::absolute(folder)?.components() {
        if part == Component::ParentDir {
            real.pop();
        } else {
            real.push(part);
            real = real.canonicalize().unwrap_or(real);
        }
    }
    Ok(real)
}

fn check_folder(folder: &Path) -> Result<()> {
    // Cargo would take the crate for a member, and then refuse every command, this one included.
    let root = resolve(workspace::root())?;
    ensure!(
        !["crates", "plugins"].iter().any(|members| folder.starts_with(root.join(members))),
        "{} is among Warmlane's own crates: choose another --dir",
        folder.display()
    );
    let is_free = match fs::read_dir(folder) {
        Ok(mut entries) => entries.next().is_none(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => true,
        Err(error) => return Err(error).context(format!("cannot use {}", folder.display())),
    };
    ensure!(is_free, "{} is not empty: --dir is the new crate's own folder", folder.display());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scorer_in(folder: &Path) -> NewPlugin {
        NewPlugin::local("my-scorer", Kind::Scorer, folder)
    }

    #[test]
    fn the_manifest_has_our_release_profile_and_any_url() {
        let odd = "file:///a \"b\" 'c' \\d\n{{name}} é";
        let (git, rev) = (Some(odd.to_owned()), Some("v1".to_owned()));
        let manifest = NewPlugin { git, rev, ..scorer_in("x".as_ref()) }.manifest().unwrap();
        let manifest: DocumentMut = manifest.parse().unwrap();
        let sdk = &manifest["dependencies"]["warmlane-plugin"];
        assert_eq!((sdk["git"].as_str(), sdk["rev"].as_str()), (Some(odd), Some("v1")));
        assert_eq!(manifest["profile"]["release"]["lto"].as_str(), Some("fat"));
    }

    #[test]
    fn nothing_is_overwritten() {
        let scratch = tempfile::tempdir().unwrap();
        let source = scorer_in(scratch.path()).write().unwrap().join("src/lib.rs");
        fs::write(&source, "mine").unwrap();
        for folder in [scratch.path(), &scratch.path().join("absent/.."), &source] {
            assert!(scorer_in(folder).write().is_err());
        }
        assert_eq!(fs::read_to_string(source).unwrap(), "mine");
    }

    #[test]
    fn the_folders_of_members_are_refused() {
        let folder = resolve(&workspace::root().join("docs/../plugins/mine")).unwrap();
        assert!(check_folder(&folder).unwrap_err().to_string().contains("own crates"));
    }
}
