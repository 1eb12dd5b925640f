//! The floor for a proxy: a server that only copies bytes between each client and one pod.

use std::net::SocketAddr;

use anyhow::Result;
use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::{TcpListener, TcpStream};

const BUFFER_BYTES: usize = 64 << 10;

pub(crate) fn serve(address: SocketAddr, pod: SocketAddr) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = TcpListener::bind(address).await?;
        loop {
            let (mut client, _) = listener.accept().await?;
            tokio::spawn(async move {
                let mut pod = TcpStream::connect(pod).await?;
                client.set_nodelay(true)?;
                pod.set_nodelay(true)?;
                copy_bidirectional_with_sizes(&mut client, &mut pod, BUFFER_BYTES, BUFFER_BYTES)
                    .await
            });
        }
    })
}
