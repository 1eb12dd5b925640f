//! A store that fails over behind one name, as behind a Service or a managed primary endpoint.

use std::io::Write;
use std::net::{Ipv4Addr, TcpStream as BlockingStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::{BLOCKS, CONNECTED, await_metric, by_prefix_alone, converse, go_on, stack};
use crate::support::pods::MockPods;
use crate::support::store::{Store, VALKEY};

/// A port whose new connections go to the present primary. Open ones stay where they are.
struct Name {
    flag: String,
    primary: Arc<AtomicU16>,
    _server: JoinSet<()>,
}

impl Name {
    async fn of(store: &Store) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let flag = format!("--state-url=redis://{}", listener.local_addr().unwrap());
        let (primary, mut server) = (Arc::new(AtomicU16::new(store.port)), JoinSet::new());
        let port = primary.clone();
        server.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (mut near, _) = listener.accept().await.unwrap();
                let address = (Ipv4Addr::LOCALHOST, port.load(Relaxed));
                connections.spawn(async move {
                    copy_bidirectional(&mut near, &mut TcpStream::connect(address).await?).await
                });
            }
        });
        Self { flag, primary, _server: server }
    }
}

#[tokio::test]
async fn replicas_leave_a_store_that_is_no_longer_the_primary_and_go_on_sharing() {
    if VALKEY.is_missing() {
        return;
    }
    let start = async || Store::start_with("--port", &["--enable-debug-command", "yes"]).await;
    let (mut stores, mut pods) = (vec![start().await], MockPods::start(2).await);
    let (name, profile) = (Name::of(&stores[0]).await, by_prefix_alone());
    let flags = [name.flag.as_str(), &profile];
    let stacks = [stack(&stores[0], &pods, &flags).await, stack(&stores[0], &pods, &flags).await];
    // A primary that never answers.
    let mute = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let mute_port = mute.local_addr().unwrap().port().to_string();

    let refusals = [
        ("READONLY", "read only replica"),
        ("MASTERDOWN", "is down and replica-serve-stale-data"),
        ("NOREPLICAS", "Not enough good replicas"),
        ("LOADING", "loading the dataset"),
    ];
    for (round, (refusal, message)) in (1..).zip(refusals) {
        stores.push(start().await);
        let [.., old, new] = &stores[..] else { unreachable!() };
        name.primary.store(new.port, Relaxed);
        let set = |name, value| old.ask::<()>(&["CONFIG", "SET", name, value]);
        let mut reloading = None;
        match refusal {
            "READONLY" => old.ask(&["REPLICAOF", "127.0.0.1", &new.port.to_string()]),
            "MASTERDOWN" => {
                set("replica-serve-stale-data", "no");
                set("replica-read-only", "no");
                old.ask::<()>(&["REPLICAOF", "127.0.0.1", &mute_port]);
            }
            "NOREPLICAS" => set("min-replicas-to-write", "1"),
            _ => {
                old.ask::<()>(&["DEBUG", "POPULATE", "2000", "filler", "2000"]);
                set("rdbcompression", "no");
                set("key-load-delay", "50000");
                set("loading-process-events-interval-bytes", "1024");
                let stream = BlockingStream::connect((Ipv4Addr::LOCALHOST, old.port)).unwrap();
                reloading.insert(stream).write_all(b"DEBUG RELOAD\r\n").unwrap();
            }
        }
        for (number, stack) in stacks.iter().enumerate() {
            stack.warmlane.process.line_with(message).await;
            converse(stack, &mut pods, &format!("{number} {refusal}")).await;
        }
        for (number, stack) in stacks.iter().enumerate() {
            await_metric(&stack.warmlane, CONNECTED, 1).await;
            await_metric(&stack.warmlane, BLOCKS, 8 * round).await;
            go_on(stack, &mut pods, &format!("{} {refusal}", 1 - number)).await;
        }
    }
}
