/// Reads a size as upstream's flags have it: a Kubernetes quantity, with or without a final `B`.
pub(crate) fn parse_bytes(text: &str) -> Result<usize, String> {
    const UNITS: [(&str, u32); 7] = [
        ("", 1),
        ("k", 1000),
        ("M", 1_000_000),
        ("G", 1_000_000_000),
        ("Ki", 1 << 10),
        ("Mi", 1 << 20),
        ("Gi", 1 << 30),
    ];
    let quantity = text.strip_suffix('B').unwrap_or(text);
    let number = quantity.trim_end_matches(|character: char| character.is_ascii_alphabetic());
    let unit = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(&quantity[number.len()..]));
    let bytes = unit
        .zip(number.trim().parse::<f64>().ok())
        .map(|(&(_, scale), count)| count * f64::from(scale));
    match bytes {
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "the range is checked"
        )]
        Some(bytes) if (1.0..=f64::from(u32::MAX)).contains(&bytes) => Ok(bytes as usize),
        _ => {
            Err("expected a size above 0 and under 4GiB, such as 1048576, 25MB or 64MiB".to_owned())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_decimal_and_binary_units() {
        for (text, bytes) in [
            ("7", 7),
            ("7B", 7),
            ("1k", 1000),
            ("25MB", 25_000_000),
            ("10MiB", 10 << 20),
            ("1.5Ki", 1536),
        ] {
            assert_eq!(parse_bytes(text), Ok(bytes), "{text}");
        }
        for text in ["", "0", "-1", "MiB", "1XB", "4Gi", "NaN"] {
            assert!(parse_bytes(text).is_err(), "{text}");
        }
    }
}
