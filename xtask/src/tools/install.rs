//! Finds a tool on `PATH`, or installs it once under `target/tools/`.

use std::path::{self, Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

use crate::workspace;

pub(super) fn folder(tool: &str) -> Result<PathBuf> {
    Ok(workspace::target()?.join("tools").join(tool))
}

/// Has `fill` put `contents` in `folder`, unless an earlier run finished doing so.
///
/// Conda and Python environments cannot be moved into place, so a receipt, written last, is what
/// makes an install count.
pub(super) fn install(
    folder: &Path,
    contents: &str,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let attempt = || {
        fs::create_dir_all(folder)?;
        let lock = fs::File::create(folder.with_added_extension("lock"))?;
        lock.lock()?;

        let receipt = folder.join("receipt");
        if fs::read_to_string(&receipt).is_ok_and(|installed| installed == contents) {
            return Ok(());
        }
        eprintln!("Fetching {contents} into {}", folder.display());
        if folder.exists() {
            fs::remove_dir_all(folder)?;
        }
        fs::create_dir(folder)?;
        match fill(folder) {
            Ok(()) => Ok(fs::write(receipt, contents)?),
            Err(error) => fs::remove_dir_all(folder).map_err(Into::into).and(Err(error)),
        }
    };
    attempt().with_context(|| format!("cannot install {contents}"))?;
    Ok(folder.to_owned())
}

pub(super) fn on_path(program: &str) -> Option<PathBuf> {
    let found = env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(program).with_extension(env::consts::EXE_EXTENSION))
        .find(|candidate| candidate.is_file())?;
    // Tests run in other folders.
    path::absolute(found).ok()
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;

    fn write(name: &str) -> impl FnOnce(&Path) -> Result<()> {
        move |folder| Ok(fs::write(folder.join(name), "")?)
    }

    #[test]
    fn a_tool_is_installed_once_for_each_version() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().join("tools/tool");
        install(&folder, "tool 1", write("first")).unwrap();
        install(&folder, "tool 1", write("again")).unwrap();
        assert!(folder.join("first").exists() && !folder.join("again").exists());

        install(&folder, "tool 2", write("second")).unwrap();
        assert!(folder.join("second").exists() && !folder.join("first").exists());
    }

    #[test]
    fn a_failed_install_leaves_nothing() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().join("tool");
        let error = install(&folder, "tool 1", |folder| {
            write("half")(folder).and_then(|()| bail!("no network"))
        });
        assert_eq!(format!("{:#}", error.unwrap_err()), "cannot install tool 1: no network");
        assert!(!folder.exists());
    }

    #[test]
    fn an_interrupted_install_starts_over() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().join("tool");
        fs::create_dir(&folder).unwrap();
        write("half")(&folder).unwrap();
        install(&folder, "tool 1", write("whole")).unwrap();
        assert!(folder.join("whole").exists() && !folder.join("half").exists());
    }
}
