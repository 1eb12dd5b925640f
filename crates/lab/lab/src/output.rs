//! Writing to the terminal and to files.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
pub(crate) use warmlane_inspect::output::{print, remark};

/// A file for a result. It is checked before the work that would be lost with it.
pub(crate) struct Destination<'a>(&'a Path);

impl<'a> Destination<'a> {
    /// Refuses a `path` that cannot be a file, or is one of `inputs` under any name.
    pub(crate) fn new(path: &'a Path, inputs: impl IntoIterator<Item = &'a Path>) -> Result<Self> {
        let name = path.display();
        let folder =
            path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        ensure!(!path.is_dir(), "cannot write {name}: it is a folder");
        ensure!(folder.is_dir(), "cannot write {name}: there is no folder {}", folder.display());
        for input in inputs {
            let is_input =
                is_same_file(path, input) || path.exists() && is_same_file(folder, input);
            ensure!(
                !is_input,
                "writing {name} would overwrite the input {}; choose another file",
                input.display()
            );
        }
        Ok(Self(path))
    }

    pub(crate) fn write(&self, bytes: &[u8]) -> Result<()> {
        fs::write(self.0, bytes).with_context(|| format!("cannot write {}", self.0.display()))
    }
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    identity(one).is_some_and(|one| Some(one) == identity(other))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_input_is_never_a_destination() {
        let folder = tempfile::tempdir().unwrap();
        let [input, link, other] = ["input", "link", "other"].map(|name| folder.path().join(name));
        fs::write(&input, "").unwrap();
        fs::hard_link(&input, &link).unwrap();
        let refusal = |path: &Path, input: &Path| {
            Destination::new(path, [input]).err().map(|error| error.to_string())
        };

        assert!(refusal(&link, &input).unwrap().contains("would overwrite the input"));
        assert!(refusal(&input, folder.path()).unwrap().contains("would overwrite the input"));
        assert!(refusal(&other.join("file"), &input).unwrap().contains("there is no folder"));
        assert!(refusal(folder.path(), &input).unwrap().ends_with("it is a folder"));
        assert_eq!(refusal(&other, &input), None);
    }
}
