//! What Kubernetes accepts as a label's key and value.

const MAX_NAME_BYTES: usize = 63;
const MAX_PREFIX_BYTES: usize = 253;
const NAME_RULE: &str =
    "at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end";

/// Checks a key: a name, with an optional DNS subdomain and a slash before it.
pub(crate) fn check_key(key: &str) -> Result<(), String> {
    let name = match key.split_once('/') {
        Some((prefix, name)) if is_subdomain(prefix) => name,
        Some(_) => {
            return Err(format!(
                "{key:?} is not a label key: the part before '/' must be a lower-case DNS name"
            ));
        }
        None => key,
    };
    if is_name(name) {
        Ok(())
    } else {
        Err(format!("{key:?} is not a label key: its name must be {NAME_RULE}"))
    }
}

/// Checks a value: a name, or nothing.
pub(crate) fn check_value(value: &str) -> Result<(), String> {
    if value.is_empty() || is_name(value) {
        Ok(())
    } else {
        Err(format!("{value:?} is not a label value: it must be {NAME_RULE}"))
    }
}

fn is_name(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES && is_word(name, "-_.")
}

fn is_subdomain(prefix: &str) -> bool {
    prefix.len() <= MAX_PREFIX_BYTES
        && !prefix.contains(char::is_uppercase)
        && prefix.split('.').all(|part| is_word(part, "-"))
}

/// Whether `text` is letters and digits, with `punctuation` allowed only between them.
fn is_word(text: &str, punctuation: &str) -> bool {
    let is_alphanumeric = |character: char| character.is_ascii_alphanumeric();
    text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text
            .chars()
            .all(|character| is_alphanumeric(character) || punctuation.contains(character))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_a_name_with_an_optional_prefix() {
        let key =
            |prefix: usize, name: usize| format!("{}/{}", "p".repeat(prefix), "n".repeat(name));
        for key in ["a", "App_v1.2-x", "llm-d.ai/role", &key(253, 63)] {
            assert_eq!(check_key(key), Ok(()));
        }
        for key in ["", "-a", "a.", "a b", "é", "/a", "a/", "a/b/c", "A.io/b", "a..io/b", "a_b/c"]
        {
            assert!(check_key(key).is_err(), "{key}");
        }
        assert!(check_key(&key(254, 1)).is_err());
        assert!(check_key(&key(1, 64)).is_err());
    }

    #[test]
    fn a_value_is_a_name_or_empty() {
        for value in ["", "1", "Llama-3.1_8B", &"v".repeat(63)] {
            assert_eq!(check_value(value), Ok(()));
        }
        for value in ["meta/llama", "_a", "a,b", &"v".repeat(64)] {
            assert!(check_value(value).is_err(), "{value}");
        }
    }
}
