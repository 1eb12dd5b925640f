//! Notes each model's load in the journal, since no request's event gives it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use warmlane_director::{Director, Route};

use crate::journal::{Gauges, Journal};

const INTERVAL: Duration = Duration::from_secs(2);

/// Runs until it is dropped.
pub(crate) async fn run(director: Director, journal: Arc<Journal>) {
    loop {
        let (mut all, mut models) = (Gauges::default(), BTreeMap::<_, Gauges>::new());
        for route in &director.table().routes {
            let gauges = gauges(route);
            all.add(gauges);
            if let Some(model) = route.model() {
                models.entry(model).or_default().add(gauges);
            }
        }
        journal.sample(all, &models);
        tokio::time::sleep(INTERVAL).await;
    }
}

pub(crate) fn gauges(route: &Route) -> Gauges {
    let members = route.pool().snapshot();
    Gauges {
        in_flight: members.iter().map(|it| it.load().requests).sum(),
        queued: route.waiting(),
        pods: members.len(),
        pods_needed: route.pods_needed(),
    }
}
