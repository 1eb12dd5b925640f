use std::time::Duration;

use serde_json::{Value, json};
use warmlane_prefix_cache::Chain;
use warmlane_types::{Endpoint, EndpointId, Labels};

use super::*;
use crate::testing::{CAPTURED, pack};

/// One engine with blocks of one token, whose id for a block is that token.
struct Engine {
    caches: Caches,
    key: EndpointKey,
    now: Instant,
    sent: u64,
}

impl Engine {
    fn new() -> Self {
        let tiers = Tiers::new([("gpu".into(), 1.0), ("cpu".into(), 0.5)]).unwrap();
        let key =
            Endpoint::new(EndpointId::new("", ""), ([127, 0, 0, 1], 1).into(), Labels::new()).key();
        let mut caches = Caches::new(tiers, 4096);
        caches.add(key);
        #[expect(clippy::disallowed_methods, reason = "only differences from it matter")]
        Self { caches, key, now: Instant::now(), sent: 0 }
    }

    fn send_as(&mut self, sequence: u64, time: u64, events: &[Value]) -> BatchStats {
        self.sent = sequence + 1;
        self.caches.apply(
            self.key,
            sequence,
            &Batch::decode(&pack(&json!([time, events]))).unwrap(),
        )
    }

    fn send(&mut self, events: &[Value]) -> BatchStats {
        self.send_as(self.sent, self.sent, events)
    }

    fn holds_for(&self, model: &str, salt: &str, tokens: &[u32]) -> String {
        let block_bytes = self.caches.block_tokens(self.key).unwrap().get() * BYTES_PER_TOKEN;
        let mut chain =
            Chain::new(self.caches.seed(model, salt), block_bytes.try_into().unwrap(), 99);
        for token in tokens {
            chain.extend(&token.to_le_bytes());
        }
        self.caches.index().weighted_matches([chain.hashes()])(self.key).to_string()
    }

    fn state(&self) -> (String, Knowledge) {
        (self.holds_for("base", "", &[1, 2, 3]), self.caches.knowledge(self.key, self.now))
    }
}

fn stored(parent: Option<u32>, tokens: &[u32]) -> Value {
    json!({"type": "BlockStored", "block_hashes": tokens, "parent_block_hash": parent,
           "token_ids": tokens, "block_size": 1})
}

fn removed(tokens: &[u32]) -> Value {
    json!({"type": "BlockRemoved", "block_hashes": tokens})
}

fn with(mut event: Value, fields: &Value) -> Value {
    event.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    event
}

#[test]
fn the_blocks_of_a_real_vllm_match_their_tokens() {
    let (mut engine, mut tokens) = (Engine::new(), Vec::new());
    for (sequence, payload) in (0..).zip(CAPTURED) {
        let batch = Batch::decode(payload).unwrap();
        engine.caches.apply(engine.key, sequence, &batch);
        tokens.extend(
            batch.events[0].fields.tokens.as_chunks().0.iter().copied().map(u32::from_le_bytes),
        );
    }
    assert_eq!(engine.holds_for("smol", "", &tokens), "2");
    tokens[40] += 1;
    assert_eq!(engine.holds_for("smol", "", &tokens), "1");
}

#[test]
fn a_repeated_batch_changes_nothing_but_a_second_copy_needs_a_second_removal() {
    let mut engine = Engine::new();
    engine.send(&[stored(None, &[1, 2, 3])]);
    assert!(engine.send_as(0, 0, &[stored(None, &[1, 2, 3])]).is_repeat);
    engine.send(&[stored(Some(1), &[2]), removed(&[3, 2])]);
    assert_eq!(engine.state(), ("2".into(), Knowledge::Exact));
    assert_eq!(engine.send(&[removed(&[2, 2])]).unknown_removals, 1);
    assert_eq!(engine.state(), ("1".into(), Knowledge::Exact));
}

#[test]
fn a_copy_without_tokens_keeps_a_block_at_its_tiers_weight() {
    let mut engine = Engine::new();
    let offloaded = with(stored(None, &[2, 3, 9]), &json!({"token_ids": [], "medium": "CPU"}));
    let stats = engine.send(&[stored(None, &[1, 2, 3]), offloaded, removed(&[3, 2])]);
    assert_eq!((stats.stored, stats.unknown_stores), (5, 1));
    assert_eq!(engine.state(), ("2".into(), Knowledge::Exact));
}

#[test]
fn adapters_salts_and_images_keep_blocks_apart() {
    let mut engine = Engine::new();
    let on = |ids: [u32; 3], fields| {
        with(with(stored(None, &[1, 2, 3]), &json!({"block_hashes": ids})), &fields)
    };
    engine.send(&[
        on([11, 12, 13], json!({"lora_name": "sql", "extra_keys": [["sql"], ["sql"], ["sql"]]})),
        on([21, 22, 23], json!({"extra_keys": [["salt"], null, [["image", 0]]]})),
        on([31, 32, 33], json!({"lora_id": 4})),
    ]);
    let held = [("sql", ""), ("base", "salt"), ("base", ""), ("sql", "salt")];
    assert_eq!(
        held.map(|(model, salt)| engine.holds_for(model, salt, &[1, 2, 3])),
        ["3", "2", "0", "0"]
    );
    assert_eq!(engine.send(&[stored(Some(23), &[4])]).stored, 1);
}

#[test]
fn layers_with_a_window_are_passed_over() {
    let mut engine = Engine::new();
    let window =
        json!({"group_idx": 1, "kv_cache_spec_kind": "sliding_window", "block_hashes": [3]});
    engine.send(&[stored(None, &[1, 2, 3]), with(stored(None, &[1, 2, 3]), &window)]);
    engine.send(&[with(removed(&[2]), &json!({"group_idx": 1}))]);
    assert_eq!(engine.state(), ("3".into(), Knowledge::Exact));
}

#[test]
fn a_gap_leaves_doubt_until_the_cache_has_turned_over() {
    let mut engine = Engine::new();
    engine.send(&[stored(None, &[1, 2])]);
    assert_eq!(engine.send_as(5, 5, &[stored(None, &[7, 8])]).reset, Some(Reset::Gap));
    assert_eq!(engine.send(&[stored(Some(2), &[3])]).unknown_stores, 1);
    assert_eq!(engine.state(), ("0".into(), Knowledge::Partial));

    engine.send(&[removed(&[2, 1]), stored(None, &[1, 2]), removed(&[8])]);
    assert_eq!(engine.state(), ("2".into(), Knowledge::Partial));
    engine.send(&[removed(&[7, 99]), stored(None, &[7]), stored(None, &[8]), removed(&[8])]);
    assert_eq!(engine.state().1, Knowledge::Partial, "an unknown block starts the count again");
    engine.send(&[removed(&[7])]);
    assert_eq!(engine.state(), ("2".into(), Knowledge::Exact));
}

#[test]
fn a_restart_or_a_clearing_empties_the_cache_beyond_doubt() {
    let mut engine = Engine::new();
    engine.send_as(7, 7, &[stored(None, &[1, 2, 3])]);
    assert_eq!(engine.send_as(0, 8, &[stored(None, &[1])]).reset, Some(Reset::Restart));
    assert_eq!(engine.state(), ("1".into(), Knowledge::Exact));

    engine.send_as(9, 9, &[stored(None, &[1, 2]), json!(["AllBlocksCleared"])]);
    assert_eq!(engine.state(), ("0".into(), Knowledge::Exact));
}

#[test]
fn a_broken_or_silent_publisher_is_not_trusted_until_it_speaks() {
    let mut engine = Engine::new();
    engine.send(&[stored(None, &[1])]);
    engine.caches.disconnect(engine.key);
    assert_eq!(engine.state().1, Knowledge::Unheard);
    assert!(engine.send_as(0, 0, &[]).is_repeat);
    engine.send(&[]);

    for (sequence, is_certain, knowledge) in
        [(1, true, Knowledge::Exact), (2, false, Knowledge::Exact), (2, true, Knowledge::Silent)]
    {
        engine.caches.expect_batch(engine.key, sequence, is_certain, engine.now);
        assert_eq!(engine.state().1, Knowledge::Exact);
        engine.now += Duration::from_secs(3);
        assert_eq!(engine.state().1, knowledge);
    }
    engine.send(&[]);
    assert_eq!(engine.state(), ("1".into(), Knowledge::Exact));
}

#[test]
fn an_endpoint_that_outgrows_its_memory_starts_over() {
    let mut engine = Engine::new();
    let stats = engine.send(&[stored(None, &(1..100).collect::<Vec<_>>())]);
    assert_eq!((stats.reset, engine.caches.index().blocks()), (Some(Reset::Memory), 0));
    assert_eq!(engine.state().1, Knowledge::Partial);
}

#[test]
fn on_a_new_connection_neither_the_next_number_nor_an_earlier_time_hides_a_restart() {
    for (sequence, time, knowledge) in [(2, 9, Knowledge::Partial), (0, 1, Knowledge::Exact)] {
        let mut engine = Engine::new();
        engine.send_as(0, 5, &[stored(None, &[1, 2, 3])]);
        engine.send_as(1, 6, &[]);
        engine.caches.disconnect(engine.key);
        engine.send_as(sequence, time, &[stored(None, &[1])]);
        assert_eq!(engine.state(), ("1".into(), knowledge));
    }
}

#[test]
fn only_blocks_that_the_gpu_holds_give_the_block_size() {
    let mut engine = Engine::new();
    let large = |parent, medium| {
        with(
            stored(parent, &[7, 8]),
            &json!({"block_hashes": [8], "block_size": 2, "medium": medium}),
        )
    };
    engine.send(&[large(Some(99), "GPU"), large(None, "CPU"), stored(None, &[1, 2, 3])]);
    assert_eq!(engine.state().0, "3");
}

#[test]
fn an_unreadable_event_or_a_replay_is_cause_for_doubt() {
    let mut engine = Engine::new();
    engine.caches.set_replaying(engine.key, true);
    engine.send(&[json!(["Unheard of"]), stored(None, &[1])]);
    assert_eq!(engine.state().1, Knowledge::Unheard);
    engine.caches.set_replaying(engine.key, false);
    assert_eq!(engine.state(), ("1".into(), Knowledge::Partial));
}

#[test]
fn sglangs_salts_keep_blocks_apart_in_both_of_its_encodings() {
    let mut engine = Engine::new();
    let stats = engine.send(&[
        json!(["BlockStored", [-11, -12], null, [1, 2], 1, null, "GPU", {"cache_salt": "old"}]),
        json!(["BlockStored", [-13], -12, [3], 1, null, "GPU", {"cache_salt": "old"}]),
        json!(["BlockStored", [21], null, [1], 1, null, "GPU"]),
        with(
            stored(None, &[1, 2]),
            &json!({"lora_id": null, "medium": "GPU", "cache_salt": "new", "session_id": "s"}),
        ),
    ]);
    assert_eq!(stats.unreadable, 0);
    let held = ["old", "new", "", "other"].map(|salt| engine.holds_for("base", salt, &[1, 2, 3]));
    assert_eq!(held, ["3", "2", "1", "0"]);
}

#[test]
fn a_storage_services_events_neither_add_nor_remove_the_engines_blocks() {
    let mut engine = Engine::new();
    let (own, service) = (json!({"medium": "CPU"}), json!({"medium": "CPU", "ownership": "kvcr"}));
    engine.send(&[stored(None, &[1]), with(stored(Some(1), &[2]), &own)]);
    engine.send(&[with(stored(Some(2), &[3]), &service), with(removed(&[2]), &service)]);
    assert_eq!(engine.state(), ("1.5".into(), Knowledge::Exact));
}
