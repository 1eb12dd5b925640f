use std::path::PathBuf;

use warmlane_plugin::{
    Discovery, EndpointSink, EndpointSpec, Error, Host, InvalidParameter, Plugin, Setup,
    async_trait, config, register,
};

use crate::endpoint_list::EndpointList;

const MAX_FILE_BYTES: usize = 1 << 20;

/// Takes the pool's endpoints from a YAML or JSON file of at most 1 MiB.
///
/// ```yaml
/// endpoints:
///   - name: gpu-a
///     namespace: lab                    # optional
///     address: 192.0.2.10               # or an IPv6 address, or a host name
///     port: 8000
///     labels: {llm-d.ai/role: decode}   # optional
/// ```
#[config]
#[derive(Debug)]
struct Config {
    /// The file. An error in it stops start-up.
    path: PathBuf,
    /// Reads the file again whenever it changes. If it is then missing, empty or wrong, the pool
    /// stays as it was.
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
        sink.replace(self.load().await?);
        let Some(mut changes) = changes else { return Ok(()) };
        while changes.changed().await {
            match self.load().await {
                Ok(endpoints) => sink.replace(endpoints),
                Err(error) => tracing::warn!("keeping the endpoints as they were: {error}"),
            }
        }
        Ok(())
    }
}

impl FileDiscovery {
    async fn load(&self) -> Result<Vec<EndpointSpec>, String> {
        let path = self.path.display();
        let text = self.host.read_file(&self.path, MAX_FILE_BYTES).await;
        let text = text.map_err(|error| format!("cannot read {path}: {error}"))?;
        let list = EndpointList::parse(&text).map_err(|error| format!("{path}: {error}"))?;
        for warning in &list.warnings {
            tracing::warn!("{path}: {warning}");
        }
        Ok(list.endpoints)
    }
}

register!("file-discovery", FileDiscovery: Discovery);

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
    use warmlane_testkit::{Harness, TestWorld};

    use super::*;

    const TYPE: &str = "file-discovery";
    const PATH: &str = "pods.yaml";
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
        let sink = EndpointSink::new(move |endpoints| {
            sender.send(endpoints.iter().map(|endpoint| endpoint.id.name()).collect()).unwrap();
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
            assert_eq!(next(&world, &mut lists).await, None, "{bad}");
        }
        world.remove_file(PATH);
        assert_eq!(next(&world, &mut lists).await, None);

        world.write_file(PATH, "endpoints: []");
        assert_eq!(next(&world, &mut lists).await.unwrap(), "");
    }

    #[tokio::test(start_paused = true)]
    async fn any_error_in_the_first_load_stops_the_start() {
        let world = TestWorld::new();
        let error = async || start(&world, WATCHED).await.unwrap_err();
        assert!(error().await.starts_with("cannot read pods.yaml: "));

        world.write_file(PATH, list("a") + &" ".repeat(MAX_FILE_BYTES));
        assert!(error().await.starts_with("cannot read pods.yaml: "));

        world.write_file(PATH, list("''"));
        assert_eq!(
            error().await,
            "pods.yaml: line 1, column 20: endpoints[0].name: an endpoint needs a name",
        );
    }

    #[test]
    fn needs_a_path() {
        assert!(Harness::refusal(TYPE, "").contains("`path`"));
        assert_eq!(Harness::refusal(TYPE, "path: ''"), "path: must name a file");
    }
}
