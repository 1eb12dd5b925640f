//! Encrypts and authenticates all that goes to the store.
//!
//! Seeding the block hashes with the secret would not be enough. Each hash is computed from the one
//! before and its block's text, so a reader of two in a row could test guesses at that text.
//!
//! An entry is a version byte, the sender's id of 16 bytes, a counter of 8, and the message under
//! AES-256-GCM. Each sender has a key of its own, from HKDF-SHA256, so its counter is a safe nonce.
//! Every later version must keep the first two fields.

use prost::Message as _;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::hkdf::{HKDF_SHA256, Prk, Salt};
use ring::hmac;
use ring::rand::{SystemRandom, generate};

use crate::SettingsError;
use crate::message::Message;

/// It rises with any change that an older replica would misread.
pub(crate) const FORMAT_VERSION: u8 = 1;

const MIN_SECRET_BYTES: usize = 16;

/// Identifies a replica. It is random, and new with each start.
pub(crate) type ReplicaId = [u8; 16];

pub(crate) struct Cipher {
    pub(crate) id: ReplicaId,
    root: Prk,
    counter: u64,
}

/// Why an entry from the store is ignored.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum IgnoreReason {
    #[error("it has the format version {0}, and this replica has {FORMAT_VERSION}")]
    Version(u8),
    #[error("it has another secret")]
    Secret,
    #[error("it holds {theirs:?}, and this replica has only {ours:?}")]
    Kind { theirs: String, ours: Vec<String> },
    #[error("it cannot be read")]
    Malformed,
}

impl IgnoreReason {
    pub(crate) fn label(&self) -> &'static str {
        match self {
            Self::Version(_) => "version",
            Self::Secret => "secret",
            Self::Kind { .. } => "kind",
            Self::Malformed => "malformed",
        }
    }
}

/// The sender's id in the header of `entry`, not yet authenticated.
pub(crate) fn sender(entry: &[u8]) -> ReplicaId {
    entry.get(1..).and_then(<[u8]>::first_chunk).copied().unwrap_or_default()
}

impl Cipher {
    /// Entries of another `pool` do not decrypt, even with the same `secret`.
    pub(crate) fn new(secret: &[u8], pool: &str) -> Result<Self, SettingsError> {
        if secret.len() < MIN_SECRET_BYTES {
            return Err(SettingsError::ShortSecret(secret.len()));
        }
        let id = generate(&SystemRandom::new()).map_err(|_| SettingsError::Randomness)?.expose();
        let root = Salt::new(HKDF_SHA256, format!("warmlane {pool}").as_bytes()).extract(secret);
        Ok(Self { id, root, counter: 0 })
    }

    /// The entry for `message`. It is `None` only for a message of many gigabytes.
    pub(crate) fn encrypt(&mut self, message: &Message) -> Option<Vec<u8>> {
        self.counter += 1;
        let counter = self.counter.to_le_bytes();
        let mut entry = [&[FORMAT_VERSION][..], &self.id, &counter].concat();
        let head = entry.len();
        entry.reserve_exact(message.encoded_len() + AES_256_GCM.tag_len());
        message.encode(&mut entry).ok()?;
        let key = self.key_of(&self.id)?;
        let tag = key.seal_in_place_separate_tag(
            nonce(counter),
            Aad::from([FORMAT_VERSION]),
            &mut entry[head..],
        );
        entry.extend_from_slice(tag.ok()?.as_ref());
        Some(entry)
    }

    pub(crate) fn decrypt(&self, entry: &mut [u8]) -> Result<Message, IgnoreReason> {
        let (&mut version, rest) = entry.split_first_mut().ok_or(IgnoreReason::Malformed)?;
        if version != FORMAT_VERSION {
            return Err(IgnoreReason::Version(version));
        }
        let (id, rest) = rest.split_first_chunk_mut().ok_or(IgnoreReason::Malformed)?;
        let (&mut counter, ciphertext) =
            rest.split_first_chunk_mut().ok_or(IgnoreReason::Malformed)?;
        let key = self.key_of(id).ok_or(IgnoreReason::Malformed)?;
        let bytes = key.open_in_place(nonce(counter), Aad::from([version]), ciphertext);
        Message::decode(&*bytes.map_err(|_| IgnoreReason::Secret)?)
            .map_err(|_| IgnoreReason::Malformed)
    }

    /// A short hash of the format version, the secret and `kind`.
    pub(crate) fn fingerprint(&self, kind: &str) -> String {
        let Ok(key) = self.root.expand(&[b"fingerprint", &[FORMAT_VERSION]], hmac::HMAC_SHA256)
        else {
            return String::new();
        };
        let tag = hmac::sign(&key.into(), kind.as_bytes());
        format!("{:016x}", tag.as_ref().first_chunk().copied().map_or(0, u64::from_be_bytes))
    }

    fn key_of(&self, id: &ReplicaId) -> Option<LessSafeKey> {
        let info = [&b"sender"[..], id];
        Some(LessSafeKey::new(UnboundKey::from(self.root.expand(&info, &AES_256_GCM).ok()?)))
    }
}

fn nonce(counter: [u8; 8]) -> Nonce {
    let mut bytes = [0; 12];
    bytes[..8].copy_from_slice(&counter);
    Nonce::assume_unique_for_key(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::{EndpointLoad, Part, Report};

    const SECRET: &[u8] = b"sixteen or more bytes";

    /// What the first release writes. Every later one must open it.
    const ENTRY: &[u8] = include_bytes!("../fixtures/entry-1.bin");

    fn message() -> Message {
        let loads = vec![EndpointLoad { endpoint: 7, requests: 2, tokens: 900 }];
        let report = Report {
            loads,
            is_full: true,
            is_leaving: true,
            snapshot_kinds: vec!["blocks".into()],
        };
        let parts =
            vec![Part { kind: "blocks".into(), changes: b"hashes".into(), model: String::new() }];
        Message { parts, report: Some(report) }
    }

    #[test]
    fn the_first_format_opens_and_is_still_written() {
        let mut cipher = Cipher { id: [9; 16], ..Cipher::new(SECRET, "ns/pool").unwrap() };
        assert_eq!(
            (cipher.decrypt(&mut ENTRY.to_vec()), sender(ENTRY)),
            (Ok(message()), cipher.id)
        );
        assert_eq!(cipher.encrypt(&message()).unwrap(), ENTRY);
        assert_ne!(cipher.encrypt(&message()).unwrap()[25..], ENTRY[25..]);
        assert_eq!(cipher.fingerprint("blocks"), "9bd5ece14dc8a6cd");
    }

    #[test]
    fn nothing_else_opens_and_the_cause_is_named() {
        let open = |secret, pool, entry: &[u8]| {
            Cipher::new(secret, pool).unwrap().decrypt(&mut entry.to_vec())
        };
        assert_eq!(open(b"another long secret", "ns/pool", ENTRY), Err(IgnoreReason::Secret));
        assert_eq!(open(SECRET, "ns/other", ENTRY), Err(IgnoreReason::Secret));
        assert_eq!(
            open(SECRET, "ns/pool", &[&[2], &ENTRY[1..]].concat()),
            Err(IgnoreReason::Version(2))
        );
        for at in 0..ENTRY.len() {
            let mut changed = ENTRY.to_vec();
            changed[at] ^= 1;
            assert!(
                open(SECRET, "ns/pool", &changed).is_err()
                    && open(SECRET, "ns/pool", &ENTRY[..at]).is_err()
            );
        }
    }
}
