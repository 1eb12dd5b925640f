use warmlane_yaml::parse_quantity;

/// Reads a size in the same syntax as a profile.
pub(crate) fn parse_bytes(text: &str) -> Result<usize, &'static str> {
    match isize::try_from(parse_quantity(text)?) {
        Ok(0) => Err("a size must be above 0"),
        Ok(bytes) => Ok(bytes.unsigned_abs()),
        Err(_) => Err("that is more than this machine can address"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_above_zero_and_can_be_addressed() {
        assert_eq!(["7B", "64GiB"].map(parse_bytes), [Ok(7), Ok(64 << 30)]);
        for text in ["", "0", "-1", "99Ei"] {
            assert!(parse_bytes(text).is_err(), "{text}");
        }
    }
}
