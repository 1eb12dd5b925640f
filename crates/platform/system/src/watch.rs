//! Follows a file by its path, whatever becomes of the file and of the links that lead to it.

use std::path::{self, Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;
use tokio::time::timeout;

/// A burst of events is over after this much quiet.
const QUIET: Duration = Duration::from_millis(50);

/// A burst that goes on for this long is reported all the same.
const LONGEST_BURST: Duration = Duration::from_secs(1);

/// As many symbolic links as Linux follows in one path.
const MAX_LINKS: usize = 40;

/// An item for each burst of changes to what `path` leads to, from now on. It need not exist yet.
pub(crate) fn changes(path: &Path) -> io::Result<BoxStream<'static, ()>> {
    let watch = Watch::new(path::absolute(path)?, Arc::default())?;
    Ok(stream::unfold(watch, |watch| async { Some(((), watch.after_change().await)) }).boxed())
}

/// A watch on the route that a path took when the watch was made.
struct Watch {
    path: PathBuf,
    touched: Arc<Notify>,
    _watcher: RecommendedWatcher,
}

impl Watch {
    fn new(path: PathBuf, touched: Arc<Notify>) -> io::Result<Self> {
        let route = Route::of(&path);
        let watcher = route.watch(touched.clone()).map_err(io::Error::other)?;
        // A link that was swapped before the watcher was in place made no event.
        if Route::of(&path) != route {
            touched.notify_one();
        }
        Ok(Self { path, touched, _watcher: watcher })
    }

    /// Waits for a burst of changes to end, and returns a watch on the route as it is then.
    async fn after_change(self) -> Self {
        self.touched.notified().await;
        let burst = async { while timeout(QUIET, self.touched.notified()).await.is_ok() {} };
        _ = timeout(LONGEST_BURST, burst).await;

        Self::new(self.path.clone(), self.touched.clone()).unwrap_or_else(|error| {
            let path = self.path.display();
            tracing::warn!(%path, %error, "cannot renew the watch on a file, so changes may be missed");
            self
        })
    }
}

/// The directory entries that decide what a path leads to.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Route {
    /// The symbolic links on the way.
    links: Vec<PathBuf>,
    /// The file, or else the first entry on the way that is missing.
    end: PathBuf,
}

impl Route {
    fn of(absolute: &Path) -> Self {
        let mut route = Self { links: Vec::new(), end: PathBuf::new() };
        route.follow(absolute);
        route
    }

    /// Walks `path` from the present end. Returns `None` where it can go no further.
    fn follow(&mut self, path: &Path) -> Option<()> {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => _ = self.end.pop(),
                _ => self.end.push(component),
            }
            if fs::symlink_metadata(&self.end).ok()?.is_symlink() {
                let target =
                    fs::read_link(&self.end).ok().filter(|_| self.links.len() < MAX_LINKS)?;
                self.links.push(self.end.clone());
                self.end.pop();
                self.follow(&target)?;
            }
        }
        Some(())
    }

    fn entries(&self) -> impl Iterator<Item = &Path> {
        self.links.iter().chain([&self.end]).map(PathBuf::as_path)
    }

    fn watch(&self, touched: Arc<Notify>) -> notify::Result<RecommendedWatcher> {
        let route = self.clone();
        let on_event = move |event: notify::Result<Event>| {
            // An error may stand for events that were lost.
            if event.map_or(true, |event| route.is_touched_by(&event)) {
                touched.notify_one();
            }
        };
        // Opening and reading are left out, or each reload would cause the next.
        let config = Config::default().with_event_kinds(EventKindMask::CORE);
        let mut watcher = RecommendedWatcher::new(on_event, config)?;

        // Directories tell of entries that are replaced. Only the file itself tells of writes from
        // outside a container that has it mounted alone.
        for path in self.entries().filter_map(Path::parent).chain([self.end.as_path()]) {
            if let Err(error) = watcher.watch(path, RecursiveMode::NonRecursive)
                && !matches!(error.kind, notify::ErrorKind::PathNotFound)
            {
                return Err(error);
            }
        }
        Ok(watcher)
    }

    fn is_touched_by(&self, event: &Event) -> bool {
        let is_on_route = |path: &PathBuf| self.entries().any(|entry| entry.starts_with(path));
        event.need_rescan() || event.paths.iter().any(is_on_route)
    }
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::os::unix::fs::symlink;

    use futures_util::FutureExt;
    use tempfile::TempDir;

    use super::*;

    /// A reader that reloads one file whenever it is told to.
    struct Reader {
        path: PathBuf,
        changes: BoxStream<'static, ()>,
    }

    impl Reader {
        fn new(path: &Path) -> Self {
            Self { path: path.to_owned(), changes: changes(path).unwrap() }
        }

        async fn sees(&mut self, content: Option<&str>) {
            loop {
                timeout(Duration::from_mins(1), self.changes.next()).await.unwrap().unwrap();
                if fs::read_to_string(&self.path).ok().as_deref() == content {
                    return;
                }
            }
        }

        async fn sees_write(&mut self, path: &Path, content: &str) {
            fs::write(path, content).unwrap();
            self.sees(Some(content)).await;
        }
    }

    fn directory_with_file() -> (TempDir, PathBuf) {
        let directory = TempDir::new().unwrap();
        let path = directory.path().canonicalize().unwrap().join("list");
        fs::write(&path, "first").unwrap();
        (directory, path)
    }

    #[tokio::test]
    async fn follows_writes_renames_and_removal() {
        let (_directory, path) = directory_with_file();
        let mut reader = Reader::new(&path);
        reader.sees_write(&path, "written").await;

        fs::write(path.with_extension("swp"), "renamed").unwrap();
        fs::rename(path.with_extension("swp"), &path).unwrap();
        reader.sees(Some("renamed")).await;

        fs::remove_file(&path).unwrap();
        reader.sees(None).await;
        reader.sees_write(&path, "created").await;
        reader.sees_write(&path, "written again").await;
    }

    #[tokio::test]
    async fn follows_the_swaps_of_a_config_map() {
        let directory = TempDir::new().unwrap();
        let at = |name: &str| directory.path().join(name);
        let publish = |version: &str| {
            fs::create_dir(at(version)).unwrap();
            fs::write(at(version).join("list"), version).unwrap();
            symlink(version, at("..data_tmp")).unwrap();
            fs::rename(at("..data_tmp"), at("..data")).unwrap();
        };
        publish("..1");
        symlink("..data/list", at("list")).unwrap();
        let mut reader = Reader::new(&at("list"));
        for (old, new) in [("..1", "..2"), ("..2", "..3")] {
            publish(new);
            reader.sees(Some(new)).await;
            fs::remove_dir_all(at(old)).unwrap();
        }
        reader.sees_write(&at("..3/list"), "behind the links").await;
    }

    #[tokio::test]
    async fn follows_a_directory_that_comes_and_goes() {
        let directory = TempDir::new().unwrap();
        let (folder, path) = (directory.path().join("conf"), directory.path().join("conf/list"));
        let mut reader = Reader::new(&path);
        fs::create_dir(&folder).unwrap();
        reader.sees_write(&path, "first").await;

        fs::rename(&folder, folder.with_extension("old")).unwrap();
        reader.sees(None).await;
        fs::create_dir(&folder).unwrap();
        reader.sees_write(&path, "second").await;

        fs::remove_dir_all(&folder).unwrap();
        reader.sees(None).await;
        fs::create_dir(&folder).unwrap();
        reader.sees_write(&path, "third").await;
    }

    #[tokio::test]
    async fn follows_a_relative_path() {
        let (_directory, path) = directory_with_file();
        let to_root = "../".repeat(std::env::current_dir().unwrap().components().count());
        let relative = Path::new(&to_root).join(path.strip_prefix("/").unwrap());
        Reader::new(&relative).sees_write(&path, "written").await;
    }

    #[tokio::test]
    #[cfg(target_os = "linux")]
    async fn follows_a_write_that_comes_by_another_name() {
        let ((_directory, path), elsewhere) = (directory_with_file(), TempDir::new().unwrap());
        let other_name = elsewhere.path().join("list");
        fs::hard_link(&path, &other_name).unwrap();
        Reader::new(&path).sees_write(&other_name, "written").await;
    }

    #[tokio::test]
    async fn ignores_reads_and_other_files() {
        let (_directory, path) = directory_with_file();
        let (touched, logged) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
        let _watcher = Route::of(&path).watch(touched.clone()).unwrap();
        let log = path.with_extension("log");
        let _log_watcher = Route::of(&log).watch(logged.clone()).unwrap();

        // Each round trip through the other watcher gives this one a turn to react.
        for _ in 0..20 {
            fs::read(&path).unwrap();
            fs::write(&log, "line").unwrap();
            logged.notified().await;
        }
        assert_eq!(touched.notified().now_or_never(), None);
    }

    #[tokio::test(start_paused = true)]
    async fn reports_a_short_burst_once_and_a_long_one_at_intervals() {
        let (_directory, path) = directory_with_file();
        for (events, expected) in [(10, 1), (150, 2)] {
            let touched = Arc::new(Notify::new());
            let mut watch = Watch::new(path.clone(), touched.clone()).unwrap();
            tokio::spawn(async move {
                for _ in 0..events {
                    touched.notify_one();
                    tokio::time::sleep(QUIET / 5).await;
                }
            });
            let mut reports = 0;
            while let Ok(renewed) = timeout(LONGEST_BURST * 2, watch.after_change()).await {
                (watch, reports) = (renewed, reports + 1);
            }
            assert_eq!(reports, expected);
        }
    }

    #[test]
    fn gives_up_on_a_loop_of_links() {
        let (_directory, path) = directory_with_file();
        let link = path.with_file_name("loop");
        symlink("loop", &link).unwrap();
        assert_eq!(Route::of(&link), Route { links: vec![link.clone(); MAX_LINKS], end: link });
    }
}
