//! A request that only asks where it would go.

use bytes::Bytes;
use warmlane_types::Rejection;

use crate::decision::{Decision, Notes};
use crate::health;
use crate::pick::{Allowed, Picking, QueueSide};
use crate::request::Request;

/// A request that is picked for but never sent. It skips the queue, and nothing is booked, counted,
/// indexed or logged.
#[derive(Debug)]
pub struct DryRun(pub(crate) Request);

impl DryRun {
    /// Adds the next chunk of the body, within the limits that a real request has.
    pub fn push(&mut self, chunk: Bytes) -> Result<(), Rejection> {
        self.0.0.push(chunk)
    }

    /// Says where the whole request would go.
    pub async fn decide(mut self) -> Decision {
        let inner = &mut *self.0.0;
        let routed = inner.parse_and_route();
        let members = inner.context.route.pool.snapshot();
        let mut notes = Notes::new(&inner.context.pipeline);
        notes.served_model = inner.served_model();
        let result = async {
            routed?;
            let avoided = health::avoided(&inner.context, &inner.request, &mut inner.state);
            let allowed = Allowed::of(&inner.context, &inner.request, None, &inner.history);
            let picking = Picking { allowed, avoided: &avoided, wants_runners_up: false };
            let (pipeline, state) = (&inner.context.pipeline, &mut inner.state);
            let positions = picking.prepare(pipeline, (&members, None), state, false).await?;
            let picked = picking.schedule(
                pipeline,
                (&members, positions),
                state,
                QueueSide::default(),
                Some(&mut notes),
            )?;
            Ok(picked.placement.primary().first().index())
        }
        .await;
        Decision::new(&inner.request, inner.began, members, notes, result)
    }
}
