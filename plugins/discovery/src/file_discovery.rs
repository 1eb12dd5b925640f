use std::path::PathBuf;
use std::time::Duration;

use warmlane_plugin::{
    Discovery, EndpointSink, EndpointSpec, Error, FileChanges, Host, InvalidParameter, Plugin,
    Setup, async_trait, config, register,
};

use crate::endpoint_list::EndpointList;

const MAX_FILE_BYTES: usize = 1 << 20;

/// How long a file must stay the same before it counts. Half of a list may well be a valid one.
const SETTLING: Duration = Duration::from_millis(300);

/// The same for `endpoints:` with no value, which a script may write long before the entries.
const BLANK_SETTLING: Duration = Duration::from_secs(10);

/// Takes the pool's endpoints from a YAML or JSON file of at most 1 MiB.
///
/// ```yaml
/// endpoints:
///   - name: gpu-a
///     namespace: lab                    # optional
///     address: 192.0.2.10               # or an IPv6 address, or a host name
///     port: 8000
///     labels: {llm-d.ai/role: decode}   # optional
///     rankIndex: 1                      # optional: the offset of its KV event ports
/// ```
#[config]
#[derive(Debug)]
struct Config {
    /// The file. An error in it, such as an unknown key, stops start-up.
    path: PathBuf,
    /// Reads the file again whenever it changes, once it has been the same for 300 ms, or for 10 s if
    /// `endpoints` has no value. If it is then missing, empty or wrong, the pool stays as it was.
    #[default]
    watch_file: bool,
}

struct FileDiscovery {
    host: Host,
    path: PathBuf,
    watch_file: bool,
}

impl Plugin for FileDiscovery {
    type Config = Config;

    fn build(Config { path, watch_file }: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        InvalidParameter::check("path", !path.as_os_str().is_empty(), "must name a file")?;
        Ok(Self { host: setup.host().clone(), path, watch_file })
    }
}

#[async_trait]
impl Discovery for FileDiscovery {
    async fn run(&self, sink: EndpointSink) -> Result<(), Error> {
        // The watch comes first, so that a change just after the read is not missed.
        let changes = self.watch_file.then(|| self.host.watch_file(&self.path)).transpose();
        let changes =
            changes.map_err(|error| format!("cannot watch {}: {error}", self.path.display()))?;
        sink.replace(self.endpoints(&self.read().await?)?);
        let Some(mut changes) = changes else { return Ok(()) };
        while changes.changed().await {
            match self.read_settled(&mut changes).await.and_then(|text| self.endpoints(&text)) {
                Ok(endpoints) => sink.replace(endpoints),
                Err(error) => sink.report_error(error),
            }
        }
        Ok(())
    }
}

impl FileDiscovery {
    async fn read(&self) -> Result<Vec<u8>, String> {
        let origin = if self.path.is_relative() { " in the working folder" } else { "" };
        let text = self.host.read_file(&self.path, MAX_FILE_BYTES).await;
        text.map_err(|error| format!("cannot read {}{origin}: {error}", self.path.display()))
    }

    /// Reads the file once its writer seems to have finished.
    async fn read_settled(&self, changes: &mut FileChanges) -> Result<Vec<u8>, String> {
        let mut text = self.read().await;
        loop {
            let is_blank = |text| EndpointList::parse(text).is_ok_and(|list| list.is_blank);
            let mut timeout = SETTLING;
            if text.as_deref().is_ok_and(is_blank) {
                timeout = BLANK_SETTLING;
                let path = self.path.display();
                tracing::info!("{path} has no entries yet; the pool stays for {timeout:?}");
            }
            let differs = async { while changes.changed().await && self.read().await == text {} };
            _ = self.host.timeout(timeout, differs).await;
            let latest = self.read().await;
            if latest == text {
                return text;
            }
            text = latest;
        }
    }

    fn endpoints(&self, text: &[u8]) -> Result<Vec<EndpointSpec>, String> {
        let list = EndpointList::parse(text).map_err(|error| self.describe(&error))?;
        for warning in &list.warnings {
            tracing::warn!("{}", self.describe(warning));
        }
        Ok(list.endpoints)
    }

    /// In the form that a profile's problems have.
    fn describe(&self, problem: &warmlane_yaml::Error) -> String {
        let place = format!("{}:{}:{}", self.path.display(), problem.line(), problem.column());
        let mut parts = vec![place.as_str(), problem.path(), problem.cause()];
        parts.retain(|part| !part.is_empty());
        parts.join(": ")
    }
}

register!("file-discovery", FileDiscovery: Discovery);

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
    use warmlane_testkit::{Harness, TestWorld};

    use super::*;

    const TYPE: &str = "file-discovery";
    const PATH: &str = "pods.yaml";
    const REFUSED: &str = "refused";
    const WATCHED: &str = "{path: pods.yaml, watchFile: true}";

    fn list(name: &str) -> String {
        format!("endpoints: [{{name: {name}, address: pod, port: 80}}]")
    }

    async fn start(
        world: &TestWorld,
        parameters: &str,
    ) -> Result<UnboundedReceiver<String>, String> {
        let (sender, lists) = unbounded_channel();
        let discovery = Harness::in_world(world, TYPE, parameters).role::<dyn Discovery>();
        let sink = EndpointSink::with_errors(move |list| {
            let names = |list: Vec<EndpointSpec>| list.iter().map(|it| it.id.name()).collect();
            sender.send(list.map_or_else(|_| REFUSED.to_owned(), names)).unwrap();
        });
        let mut run = Box::pin(async move { discovery.run(sink).await });
        match world.host().timeout(Duration::from_secs(1), &mut run).await {
            Ok(result) => result.map_err(|error| error.to_string())?,
            Err(_watching) => world.host().spawn(async { run.await.unwrap() }),
        }
        Ok(lists)
    }

    /// The next list. Virtual time runs out only when every task is idle, so `None` means never.
    async fn next(world: &TestWorld, lists: &mut UnboundedReceiver<String>) -> Option<String> {
        world.host().timeout(Duration::from_hours(1), lists.recv()).await.ok().flatten()
    }

    #[tokio::test(start_paused = true)]
    async fn reads_the_file_once_unless_asked_to_watch() {
        let world = TestWorld::new();
        world.write_file(PATH, list("a"));
        let mut lists = start(&world, "path: pods.yaml").await.unwrap();
        assert_eq!(lists.try_recv().unwrap(), "a");
        world.write_file(PATH, list("b"));
        assert_eq!(next(&world, &mut lists).await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn follows_good_changes_and_outlasts_bad_ones() {
        let world = TestWorld::new();
        world.write_file(PATH, list("a"));
        let mut lists = start(&world, WATCHED).await.unwrap();
        assert_eq!(lists.try_recv().unwrap(), "a");
        world.write_file(PATH, list("b"));
        assert_eq!(next(&world, &mut lists).await.unwrap(), "b");

        for bad in ["", "endpoints: [", "pods: []", &list("''")] {
            world.write_file(PATH, bad);
            assert_eq!(next(&world, &mut lists).await.unwrap(), REFUSED, "{bad}");
        }
        world.remove_file(PATH);
        assert_eq!(next(&world, &mut lists).await.unwrap(), REFUSED);

        world.write_file(PATH, "endpoints: []");
        assert_eq!(next(&world, &mut lists).await.unwrap(), "");
    }

    #[tokio::test(start_paused = true)]
    async fn a_file_that_is_being_written_does_not_count() {
        let world = TestWorld::new();
        world.write_file(PATH, list("a"));
        let mut lists = start(&world, WATCHED).await.unwrap();
        assert_eq!(lists.try_recv().unwrap(), "a");
        for (text, millis) in [("", 250), ("endpoints:\n", 9000), (&list("half"), 250)] {
            world.write_file(PATH, text);
            world.host().sleep(Duration::from_millis(millis)).await;
        }
        // Rewriting the same content does not restart the wait.
        for _ in 0..4 {
            world.write_file(PATH, list("whole"));
            world.host().sleep(Duration::from_millis(100)).await;
        }
        assert_eq!(lists.try_recv().unwrap(), "whole");
    }

    #[tokio::test(start_paused = true)]
    async fn a_list_that_stays_blank_empties_the_pool() {
        let world = TestWorld::new();
        world.write_file(PATH, list("a"));
        let mut lists = start(&world, WATCHED).await.unwrap();
        assert_eq!(lists.try_recv().unwrap(), "a");
        world.write_file(PATH, "endpoints:\n");
        assert_eq!(next(&world, &mut lists).await.unwrap(), "");
    }

    #[tokio::test(start_paused = true)]
    async fn any_error_in_the_first_load_stops_the_start() {
        let world = TestWorld::new();
        let error = async || start(&world, WATCHED).await.unwrap_err();
        assert!(error().await.starts_with("cannot read pods.yaml in the working folder: "));

        world.write_file(PATH, list("a") + &" ".repeat(MAX_FILE_BYTES));
        assert!(error().await.starts_with("cannot read pods.yaml in the working folder: "));

        world.write_file(PATH, list("''"));
        assert_eq!(error().await, "pods.yaml:1:20: endpoints[0].name: an endpoint needs a name",);
    }

    #[test]
    fn needs_a_path() {
        assert!(Harness::refusal(TYPE, "").contains("`path`"));
        assert_eq!(Harness::refusal(TYPE, "path: ''"), "path: must name a file");
    }
}
