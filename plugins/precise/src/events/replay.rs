//! Fetches missed batches from an engine's replay socket.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::TryStreamExt;
use warmlane_plugin::runtime::Messages;
use warmlane_plugin::{Bytes, Error};

use super::{Events, Publisher, decode};

const IDLE_TIMEOUT: Duration = Duration::from_secs(2);

/// ZeroMQ's default high-water mark. Past it the engine's socket silently drops messages: some in
/// the middle, the last ones, or the end marker.
const HIGH_WATER_MARK: u64 = 1000;

impl Events {
    /// Applies what the replay socket at `address` still has from `start` on.
    pub(super) async fn replay(
        &self,
        publisher: &Publisher,
        address: SocketAddr,
        start: u64,
    ) -> Result<(), Error> {
        let mut next = Some(start);
        while let Some(start) = next {
            let request = vec![Bytes::new(), start.to_be_bytes().to_vec().into()];
            let reply = self.host.zmq().ask(address, request).await?;
            next = self.apply_reply(publisher, reply, start).await?;
        }
        Ok(())
    }

    /// Applies the replayed batches up to the first gap. Returns where to ask again from, if any
    /// are missing.
    async fn apply_reply(
        &self,
        publisher: &Publisher,
        mut reply: Messages,
        start: u64,
    ) -> Result<Option<u64>, Error> {
        let (mut last, mut count) = (start, 0);
        loop {
            let frames = match self.next_frames(&mut reply).await {
                Ok(frames) => frames,
                Err(_) if last > start => return Ok(Some(last)),
                Err(error) => return Err(error),
            };
            if frames.last().is_some_and(Bytes::is_empty) {
                return Ok((count >= HIGH_WATER_MARK).then_some(last));
            }
            let (sequence, batch) = decode(&frames)?;
            if count == 0 {
                let gap = self.caches.read().gap_before(publisher.key, sequence, &batch);
                if start > 0 && gap == Some(0) {
                    // The engine has restarted since.
                    return Ok(Some(0));
                }
            } else if last.checked_add(1) != Some(sequence) && last > start {
                return Ok(Some(last));
            }
            self.apply(publisher, sequence, &batch);
            (last, count) = (sequence, count + 1);
        }
    }

    async fn next_frames(&self, reply: &mut Messages) -> Result<Vec<Bytes>, Error> {
        let frames = self.host.timeout(IDLE_TIMEOUT, reply.try_next()).await??;
        Ok(frames.ok_or("the connection has ended")?)
    }
}
