use std::sync::Arc;
use std::{io, thread};

use tokio::net::TcpStream;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::offload;

/// The worker threads. When the last clone is dropped they stop, and drop their connections.
#[derive(Clone, Debug)]
pub struct Workers(Arc<[Worker]>);

#[derive(Debug)]
struct Worker {
    runtime: Handle,
    /// Dropping it stops the thread.
    _stop: oneshot::Sender<()>,
}

impl Workers {
    /// Starts a worker for each thread of the current runtime, which becomes their background runtime.
    pub async fn start() -> io::Result<Self> {
        let (mut workers, mut threads) = (Vec::new(), Vec::new());
        for number in 0..Handle::current().metrics().num_workers() {
            let (background, (report, started)) = (Handle::current(), oneshot::channel());
            let thread = thread::Builder::new().name(format!("worker-{number}"));
            threads.push(thread.spawn(move || run(background, report))?);
            workers.push(started.await.map_err(io::Error::other)??);
        }
        // The background runtime's shutdown waits for this, and so for the last requests' hooks.
        spawn_blocking(|| threads.into_iter().for_each(|thread| _ = thread.join()));
        Ok(Self(workers.into()))
    }

    /// Moves `socket` to the worker with the fewest tasks, and runs `serve` on it there.
    ///
    /// Each connection and each HTTP/2 stream is a task, so their number is a worker's load.
    pub fn serve<F: Future<Output = ()> + Send>(
        &self,
        socket: TcpStream,
        serve: impl FnOnce(TcpStream) -> F + Send + 'static,
    ) -> JoinHandle<io::Result<()>> {
        let runtimes = self.0.iter().map(|worker| &worker.runtime);
        let least_loaded = runtimes.min_by_key(|runtime| runtime.metrics().num_alive_tasks());
        // A socket is polled by the runtime that it is registered with, so it is registered anew.
        let socket = socket.into_std();
        least_loaded.unwrap_or(&self.0[0].runtime).spawn(async {
            serve(TcpStream::from_std(socket?)?).await;
            Ok(())
        })
    }
}

fn run(background: Handle, report: oneshot::Sender<io::Result<Worker>>) {
    let runtime = match Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime,
        Err(error) => return drop(report.send(Err(error))),
    };
    offload::set_background(background);
    let (stop, stopped) = oneshot::channel();
    _ = report.send(Ok(Worker { runtime: runtime.handle().clone(), _stop: stop }));
    _ = runtime.block_on(stopped);
}

#[cfg(test)]
mod tests {
    use std::future;

    use tokio::io::AsyncReadExt;
    use tokio::net::TcpListener;

    use super::*;

    /// Opens a connection that has `streams` more tasks. Returns its thread's name, and the client's end.
    async fn connect(workers: &Workers, streams: usize) -> (String, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (report, name) = oneshot::channel();
        workers.serve(listener.accept().await.unwrap().0, move |socket| async move {
            (0..streams).for_each(|_| drop(tokio::spawn(future::pending::<()>())));
            report.send(thread::current().name().unwrap().to_owned()).unwrap();
            socket.readable().await.unwrap();
        });
        (name.await.unwrap(), client)
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn a_connection_goes_to_the_worker_with_the_fewest_streams() {
        let (workers, mut connections) = (Workers::start().await.unwrap(), Vec::new());
        for streams in [2, 0, 5, 0] {
            connections.push(connect(&workers, streams).await);
        }
        let names: Vec<_> = connections.iter().map(|(name, _)| name).collect();
        assert_eq!(names, ["worker-0", "worker-1", "worker-1", "worker-0"]);
    }

    #[tokio::test]
    async fn dropping_the_workers_closes_their_connections() {
        let workers = Workers::start().await.unwrap();
        let (_, mut client) = connect(&workers, 0).await;
        drop(workers);
        assert_eq!(client.read(&mut [0]).await.unwrap(), 0);
    }
}
