/// The least similarity, from 0 to 1, at which a name passes for a misspelling of another.
const MIN_SIMILARITY: f64 = 0.6;

/// Says that `name` is no known `thing`, and offers the nearest of `known` or else all of them.
///
/// ```
/// use warmlane_yaml::unknown_name;
///
/// let known = ["name", "port"];
/// assert_eq!(unknown_name("key", "prot", &known), "unknown key `prot`; did you mean `port`?");
/// assert_eq!(unknown_name("key", "zone", &known), "unknown key `zone`; expected `name` or `port`");
/// assert_eq!(unknown_name("key", "zone", &[]), "unknown key `zone`; there are none here");
/// ```
pub fn unknown_name(thing: &str, name: &str, known: &[&str]) -> String {
    let advice = match (nearest_name(name, known), known) {
        (Some(nearest), _) => format!("did you mean `{nearest}`?"),
        (None, []) => "there are none here".to_owned(),
        (None, [only]) => format!("expected `{only}`"),
        (None, [others @ .., last]) => format!("expected `{}` or `{last}`", others.join("`, `")),
    };
    format!("unknown {thing} `{}`; {advice}", name.escape_debug())
}

/// The one of `known` that `name` is most likely a misspelling of, if any is close.
pub fn nearest_name<'a>(name: &str, known: &[&'a str]) -> Option<&'a str> {
    let name = name.to_lowercase();
    known
        .iter()
        .map(|other| (strsim::normalized_damerau_levenshtein(&name, &other.to_lowercase()), *other))
        .filter(|(similarity, _)| *similarity >= MIN_SIMILARITY)
        .min_by(|(left, _), (right, _)| right.total_cmp(left))
        .map(|(_, nearest)| nearest)
}
