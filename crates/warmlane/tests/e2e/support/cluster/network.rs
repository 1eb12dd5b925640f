use std::net::{Ipv4Addr, SocketAddr};

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::support::pods::MockPods;

/// Gives mock pods one port and an address each, as the pods of a pool have.
pub(crate) struct PodNetwork {
    pub(crate) addresses: Vec<SocketAddr>,
    pub(crate) port: u16,
    _relays: JoinSet<()>,
}

impl PodNetwork {
    pub(crate) async fn new(pods: &MockPods) -> Self {
        // The first pod holds this port on 127.0.0.1, so no other network has it.
        let port = pods.addresses[0].port();
        let (mut addresses, mut relays) = (Vec::new(), JoinSet::new());
        for (&pod, host) in pods.addresses.iter().zip(11..) {
            let listener = TcpListener::bind((Ipv4Addr::new(127, 0, 0, host), port)).await.unwrap();
            addresses.push(listener.local_addr().unwrap());
            relays.spawn(relay(listener, pod));
        }
        Self { addresses, port, _relays: relays }
    }
}

async fn relay(listener: TcpListener, pod: SocketAddr) {
    let mut connections = JoinSet::new();
    loop {
        let (mut caller, _) = listener.accept().await.unwrap();
        connections.spawn(async move {
            let mut pod = TcpStream::connect(pod).await?;
            caller.set_nodelay(true).and(pod.set_nodelay(true))?;
            copy_bidirectional(&mut caller, &mut pod).await
        });
    }
}
