//! A request that only asks where it would go.

use bytes::Bytes;
use warmlane_types::Rejection;

use crate::decision::Notes;
use crate::{Decision, Intake, placing, reading};

/// A request that is placed but never sent. It skips the queue, and nothing is booked, counted,
/// indexed or logged.
#[derive(Debug)]
pub struct DryRun(pub(crate) Intake);

impl DryRun {
    /// Adds the next chunk of the body, within the limits that a real request has.
    pub fn push(&mut self, chunk: Bytes) -> Result<(), Rejection> {
        self.0.gather(chunk)
    }

    /// Says where the whole request would go.
    pub async fn decide(self) -> Decision {
        let mut arrival = self.0.into_arrival();
        let (plan, snapshot) = (arrival.plan.clone(), arrival.shared.pool.snapshot());
        let mut notes = Notes::new(&plan.pipeline);
        let placed = async {
            reading::read(&mut arrival)?;
            placing::place(&arrival, &plan, &snapshot, None, Some(&mut notes)).await
        }
        .await;
        let result = placed.map(|placed| placed.placement.primary().first().index());
        Decision::new(&arrival.request, arrival.time, snapshot, notes, result)
    }
}
