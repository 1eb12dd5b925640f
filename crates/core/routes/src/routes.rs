//! Keeps a route for each base model, with the endpoints that serve it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use warmlane_director::{Director, DirectorSettings, Route};
use warmlane_plugin::runtime::{LastingState, Pipeline, Task};
use warmlane_plugin::{Endpoint, EndpointKey, Host};
use warmlane_pool::{Pool, PoolSettings};

use crate::catalog::{Catalog, Entry};
use crate::profiles::Profiles;
use crate::table::{self, Group};

/// The label of each route's own series, while there are several routes.
pub const MODEL_LABEL: &str = "served_model";

/// For this long a model that has lost its endpoints still makes the fleet a mixed one.
const LINGERING: Duration = Duration::from_mins(10);

/// The time between updates if nothing changes, which is when a model is seen to have lingered enough.
const LONGEST_PAUSE: Duration = Duration::from_mins(1);

/// Past this many routes, the one that has been empty longest is dropped.
const MAX_ROUTES: usize = 1000;

/// Keeps a director's routes in step with a [`Catalog`], for as long as a clone of it lives.
#[derive(Clone, Debug)]
pub struct Routes {
    director: Director,
    keeper: Arc<Mutex<Keeper>>,
    _task: Arc<Task>,
}

#[derive(Debug)]
struct Keeper {
    host: Host,
    director: Director,
    catalog: Catalog,
    profiles: Profiles,
    pools: Vec<PoolSettings>,
    /// Each pool's first route comes first, in the order of the pools. It has the endpoints that name no model,
    /// and those of the pool's first model. So a fleet of one model has one route, and its endpoints never move.
    slots: Vec<Slot>,
}

#[derive(Debug)]
struct Slot {
    route: Arc<Route>,
    pool: usize,
    endpoints: Vec<Endpoint>,
    /// The names that its endpoints have served, each with when it was last seen.
    names: BTreeMap<String, Instant>,
    /// When it last had an endpoint with any.
    last_served: Option<Instant>,
}

impl Routes {
    /// Starts a director over the `pools`, of which there is at least one. Its main route runs `main`, which
    /// `profiles` has built for that child of `host`.
    pub fn start(
        host: &Host,
        (catalog, pools): (Catalog, Vec<PoolSettings>),
        (profiles, main): (Profiles, (Host, Pipeline)),
        settings: DirectorSettings,
    ) -> Self {
        let (main_host, pipeline) = (main.0, watched(main.1, &catalog));
        let first = pools.first().cloned().unwrap_or_default();
        let pool = Pool::new(&main_host, &pipeline.data_layer, first);
        let director = Director::new(host, pipeline, pool, settings);
        let (slots, mut changes) =
            (vec![Slot::new(director.main_route().clone(), 0)], catalog.changes());
        let mut keeper = Keeper {
            host: host.clone(),
            director: director.clone(),
            catalog,
            profiles,
            pools,
            slots,
        };
        for pool in 1..keeper.pools.len() {
            keeper.add(pool, None);
        }
        for model in keeper.profiles.by_model.keys().cloned().collect::<Vec<_>>() {
            keeper.add(0, Some(&model));
        }
        keeper.update();

        let keeper = Arc::new(Mutex::new(keeper));
        let (updated, clock) = (keeper.clone(), host.clone());
        let task = Task::spawn(host, async move {
            loop {
                _ = clock.timeout(LONGEST_PAUSE, changes.changed()).await;
                updated.lock().update();
            }
        });
        Self { director, keeper, _task: Arc::new(task) }
    }

    /// The director whose routes these are.
    pub fn director(&self) -> &Director {
        &self.director
    }

    /// Its catalog.
    pub fn catalog(&self) -> Catalog {
        self.keeper.lock().catalog.clone()
    }

    /// Returns once every endpoint has been asked what it serves, and has its route.
    pub async fn settle(&self) {
        self.catalog().asked().await;
        self.keeper.lock().update();
    }

    /// Has the main route run `main`, and every other the new pipeline of its profile.
    pub fn replace_profiles(&self, profiles: Profiles, main: Pipeline) {
        let keeper = &mut *self.keeper.lock();
        self.director.main_route().replace_pipeline(watched(main, &keeper.catalog));
        keeper.profiles = profiles;
        for Slot { route, .. } in &keeper.slots[1..] {
            let (model, inherited) = (route.model(), route.plugins().lasting.clone());
            if let Some(pipeline) =
                keeper.build(model.as_deref().map(|it| &**it), route.pool().host(), inherited)
            {
                route.replace_pipeline(pipeline);
            }
        }
        keeper.update();
    }
}

impl Keeper {
    fn update(&mut self) {
        let (entries, now) = (self.catalog.entries(), self.host.now());
        self.drop_oldest_if_full();
        let mut positions: BTreeMap<(usize, String), usize> = (self.slots.iter().enumerate())
            .filter_map(|(at, slot)| Some(((slot.pool, slot.route.model()?.to_string()), at)))
            .collect();
        let homes: Vec<usize> = entries.iter().map(|it| self.home_of(it, &mut positions)).collect();
        let mut members: Vec<Vec<&Entry>> = vec![Vec::new(); self.slots.len()];
        for (entry, &home) in entries.iter().zip(&homes) {
            members[home].push(entry);
        }
        for (slot, members) in self.slots.iter_mut().zip(&members) {
            slot.remember(members, now);
        }

        let (is_mixed, unknown_pools) = self.survey(now);
        let groups: Vec<Group<'_>> = (self.slots.iter().zip(members).enumerate())
            .map(|(at, (slot, mut entries))| {
                let expects_news =
                    unknown_pools.contains(&at) || entries.iter().any(|it| it.serving.is_pending());
                // It would wake the requests that wait for this route's model, and be of no use to them.
                entries.retain(|it| it.serving.is_asked || !is_mixed);
                let (names, last_served) = (slot.names.keys().collect(), slot.last_served);
                Group { route: &slot.route, entries, names, last_served, expects_news }
            })
            .collect();
        // The table goes first, so that no endpoint is in a pool before the table knows of it.
        let build = if is_mixed { table::of_several_models } else { table::of_one_model };
        self.director.set_table(build(&groups));

        let list = |group: &Group<'_>| group.entries.iter().map(|it| it.endpoint.clone()).collect();
        let lists: Vec<Vec<Endpoint>> = groups.iter().map(list).collect();
        let listed: BTreeSet<EndpointKey> = entries.iter().map(|it| it.endpoint.key()).collect();
        let is_labelled = self.slots.len() > 1;
        for (slot, list) in self.slots.iter_mut().zip(lists) {
            slot.set_endpoints(list, &listed);
            let label = (MODEL_LABEL, slot.route.model().as_deref().cloned().unwrap_or_default());
            slot.route.pool().host().metrics().set_label(is_labelled.then_some(label));
        }
    }

    /// Whether there may be several models, and the pools that have yet to name one.
    fn survey(&self, now: Instant) -> (bool, BTreeSet<usize>) {
        let (mut live_models, mut unknown_pools) =
            (BTreeSet::new(), (0..self.pools.len()).collect::<BTreeSet<_>>());
        for slot in &self.slots {
            let Some(last_served) = slot.last_served else { continue };
            unknown_pools.remove(&slot.pool);
            live_models.extend(slot.route.model().filter(|_| now < last_served + LINGERING));
        }
        let is_mixed =
            live_models.len() > 1 || (!live_models.is_empty() && !unknown_pools.is_empty());
        (is_mixed, unknown_pools)
    }

    /// The position of the slot for `entry`, which is made if need be. `positions` has those that have a model.
    fn home_of(
        &mut self,
        entry: &Entry,
        positions: &mut BTreeMap<(usize, String), usize>,
    ) -> usize {
        let (names, pool) = (|| entry.serving.base_names(), entry.pool.min(self.pools.len() - 1));
        let Some(model) = names().find(|it| self.profiles.has_own(it)).or(names().next()) else {
            return pool;
        };
        *positions.entry((pool, model.to_owned())).or_insert_with(|| {
            tracing::info!(model, endpoint = %entry.endpoint.id(), "model added");
            let first = &self.slots[pool].route;
            if first.model().is_none() && !self.profiles.has_own(model) {
                first.set_model(model);
                return pool;
            }
            // Without a route of its own it shares the first one's queue, and still gets only its own requests.
            self.add(pool, Some(model)).unwrap_or(pool)
        })
    }

    fn add(&mut self, pool: usize, model: Option<&str>) -> Option<usize> {
        let host = self.host.child();
        let pipeline = self.build(model, &host, LastingState::default())?;
        let members = Pool::new(&host, &pipeline.data_layer, self.pools[pool].clone());
        let mut slot = Slot::new(self.director.new_route(pipeline, members), pool);
        if let Some(model) = model {
            slot.route.set_model(model);
            slot.names.insert(model.to_owned(), self.host.now());
        }
        self.slots.push(slot);
        Some(self.slots.len() - 1)
    }

    fn build(&self, model: Option<&str>, host: &Host, inherited: LastingState) -> Option<Pipeline> {
        match self.profiles.of(model)(host, inherited) {
            Ok(pipeline) => Some(watched(pipeline, &self.catalog)),
            Err(error) => {
                tracing::error!(model, "cannot build the plugins for this model: {error}");
                None
            }
        }
    }

    fn drop_oldest_if_full(&mut self) {
        while self.slots.len() > MAX_ROUTES {
            let others = self.slots.iter().enumerate().skip(self.pools.len());
            let empty = others.filter(|(_, it)| it.endpoints.is_empty());
            let Some((oldest, _)) = empty.min_by_key(|(_, it)| it.last_served) else { return };
            self.slots.remove(oldest);
        }
    }
}

impl Slot {
    fn new(route: Arc<Route>, pool: usize) -> Self {
        Self { route, pool, endpoints: Vec::new(), names: BTreeMap::new(), last_served: None }
    }

    /// An adapter is forgotten a while after its last endpoint, but only if its base model still has one.
    fn remember(&mut self, members: &[&Entry], now: Instant) {
        let cards = members.iter().flat_map(|it| it.serving.cards());
        let names: BTreeSet<&String> = cards.map(|it| &it.name).collect();
        if !names.is_empty() {
            self.names.retain(|_, seen| now < *seen + LINGERING);
            self.names.extend(names.into_iter().map(|name| (name.clone(), now)));
            self.last_served = Some(now);
        }
    }

    /// One that is left out and is still `listed` has moved, and its state here is of no more use.
    fn set_endpoints(&mut self, endpoints: Vec<Endpoint>, listed: &BTreeSet<EndpointKey>) {
        if endpoints == self.endpoints {
            return;
        }
        let staying: BTreeSet<EndpointKey> = endpoints.iter().map(Endpoint::key).collect();
        let has_moved = |it: &&Endpoint| listed.contains(&it.key()) && !staying.contains(&it.key());
        self.endpoints.iter().filter(has_moved).for_each(|it| self.route.pool().forget(it));
        self.route.pool().set_endpoints(endpoints.iter().cloned());
        self.endpoints = endpoints;
    }
}

/// `pipeline`, with the `catalog` among those that hear of its pool's scrapes.
fn watched(mut pipeline: Pipeline, catalog: &Catalog) -> Pipeline {
    pipeline.data_layer.watchers.extend(catalog.watcher());
    pipeline
}
