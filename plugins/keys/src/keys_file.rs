//! The format of the file of keys. An error never quotes the file, since a key may have been pasted into it.

use std::collections::{BTreeMap, BTreeSet};

use ring::digest::{SHA256, digest};
use warmlane_yaml::{Error, Node};

/// As long as a label of a metric may be.
const MAX_NAME_BYTES: usize = 256;

const FIELDS: [&str; 6] =
    ["sha256", "tenant", "objective", "models", "requestsPerMinute", "tokensPerMinute"];

/// The SHA-256 of a key.
pub(crate) type Hash = [u8; 32];

/// What the file says of one key.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Terms {
    pub(crate) tenant: String,
    pub(crate) objective: Option<String>,
    /// `None` is all.
    pub(crate) models: Option<BTreeSet<String>>,
    pub(crate) requests_per_minute: Option<u64>,
    pub(crate) tokens_per_minute: Option<u64>,
}

pub(crate) fn hash(key: &str) -> Hash {
    digest(&SHA256, key.as_bytes()).as_ref().try_into().unwrap_or_default()
}

/// Reads YAML or JSON. An error starts with `LINE:COLUMN`.
pub(crate) fn parse(text: &[u8]) -> Result<BTreeMap<Hash, Terms>, String> {
    let document = warmlane_yaml::parse(text).map_err(|error| {
        let cause = error.cause().split(['`', '"']).next().unwrap_or_default();
        at(&error, cause.trim_end())
    })?;
    // A file that is being rewritten is empty for a moment, and that must not lock everyone out.
    let [entries] = fields(&document, ["keys"])?;
    let entries =
        entries.filter(|it| it.deserialize::<[u8; 0]>().is_ok() || !it.items().is_empty());
    let entries = entries
        .ok_or_else(|| fault(&document, "expected a list `keys`; for none, write `keys: []`"))?;

    let (mut keys, mut lines) = (BTreeMap::new(), BTreeMap::new());
    for entry in entries.items() {
        let (hash, terms) = read_entry(entry)?;
        if let Some(line) = lines.insert(hash, entry.position().line) {
            return Err(fault(entry, &format!("this key is also on line {line}")));
        }
        keys.insert(hash, terms);
    }
    Ok(keys)
}

fn read_entry(entry: &Node) -> Result<(Hash, Terms), String> {
    let [sha256, tenant, objective, models, requests, tokens] = fields(entry, FIELDS)?;
    // A limit that was left empty by mistake must not be taken for none.
    if let Some(field) = FIELDS.into_iter().find(|it| entry.get(it).is_some_and(Node::is_null)) {
        return Err(fault(entry.get(field).unwrap_or(entry), &format!("`{field}` has no value")));
    }
    let hash = read_hash(sha256.ok_or_else(|| fault(entry, "a key needs its `sha256`"))?)?;
    let terms = Terms {
        tenant: read_name(tenant.ok_or_else(|| fault(entry, "a key needs a `tenant`"))?)?,
        objective: objective.map(read_name).transpose()?,
        models: models.map(read_models).transpose()?,
        requests_per_minute: requests.map(read_limit).transpose()?,
        tokens_per_minute: tokens.map(read_limit).transpose()?,
    };
    Ok((hash, terms))
}

fn fields<'a, const N: usize>(
    node: &'a Node,
    names: [&str; N],
) -> Result<[Option<&'a Node>; N], String> {
    let mut errors = Vec::new();
    let fields = node.fields(names, &mut errors);
    let expected = format!("expected a map with only `{}`", names.join("`, `"));
    errors.first().map_or(Ok(fields), |error| Err(at(error, &expected)))
}

fn read_hash(node: &Node) -> Result<Hash, String> {
    let text: String = node.deserialize().unwrap_or_default();
    // `sha256sum` prints the name of its input after the hash.
    let digits = text.trim().trim_end_matches('-').trim_end().chars().map(|it| it.to_digit(16));
    let digits: Vec<u32> = digits.collect::<Option<_>>().unwrap_or_default();
    let bytes =
        digits.as_chunks().0.iter().filter_map(|[high, low]| (high << 4 | low).try_into().ok());
    match Hash::try_from(bytes.collect::<Vec<u8>>()) {
        Ok(it) if it == hash("") || it == hash("\n") => {
            Err(fault(node, "this is the hash of an empty key"))
        }
        Ok(it) if digits.len() == 2 * it.len() => Ok(it),
        _ => Err(fault(node, "expected the 64 hexadecimal digits of `printf %s KEY | sha256sum`")),
    }
}

fn read_name(node: &Node) -> Result<String, String> {
    let name: String = node.deserialize().unwrap_or_default();
    if name.is_empty() || name.len() > MAX_NAME_BYTES {
        return Err(fault(node, &format!("expected a name of 1 to {MAX_NAME_BYTES} bytes")));
    }
    Ok(name)
}

fn read_models(node: &Node) -> Result<BTreeSet<String>, String> {
    let names: BTreeSet<String> = node.items().iter().map(read_name).collect::<Result<_, _>>()?;
    if names.is_empty() || names.contains("*") {
        return Err(fault(node, "expected a list of models' names; for all, leave `models` out"));
    }
    Ok(names)
}

fn read_limit(node: &Node) -> Result<u64, String> {
    let limit = node.deserialize().ok().filter(|&limit| limit > 0);
    limit.ok_or_else(|| fault(node, "expected a whole number above 0; for no limit, leave it out"))
}

fn fault(node: &Node, cause: &str) -> String {
    at(&node.error(""), cause)
}

/// Leaves out the `error`'s own path and cause, which may repeat the file.
fn at(error: &Error, cause: &str) -> String {
    format!("{}:{}: {cause}", error.line(), error.column())
}
