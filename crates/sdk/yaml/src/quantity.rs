//! Sizes and counts, for flags and profiles alike.

const DECIMAL: [(&str, i32); 6] = [("k", 3), ("M", 6), ("G", 9), ("T", 12), ("P", 15), ("E", 18)];
const BINARY: [(&str, i32); 6] =
    [("Ki", 10), ("Mi", 20), ("Gi", 30), ("Ti", 40), ("Pi", 50), ("Ei", 60)];

/// Reads an amount as Kubernetes writes it, such as `500`, `1k`, `1.5Gi` or `2e6`, or as people do: with a
/// final `B`, and in any case. A fraction is rounded up, and a huge amount is capped.
///
/// `500m` is refused, since it is half a byte to Kubernetes and 500 MB to most people.
pub fn parse_quantity(text: &str) -> Result<u64, &'static str> {
    const EXPECTED: &str = "expected a quantity, such as 5000, 10k, 25MB or 512Mi";
    let number = text.trim_end_matches(|character: char| character.is_ascii_alphabetic());
    let (unit, number) = (&text[number.len()..], number.trim());
    let prefix = unit.strip_suffix(['B', 'b']).unwrap_or(unit);
    let exponent =
        |(name, exponent): (&str, i32)| name.eq_ignore_ascii_case(prefix).then_some(exponent);
    let amount = if let Some(exponent) = DECIMAL.into_iter().find_map(exponent) {
        // A product would make 1.1k a little over 1100.
        format!("{number}e{exponent}").parse()
    } else {
        let exponent = BINARY.into_iter().chain([("", 0)]).find_map(exponent).ok_or(EXPECTED)?;
        number.parse().map(|number: f64| number * 2_f64.powi(exponent))
    };
    match amount {
        Ok(amount) if amount < 0.0 => Err("a quantity must not be negative"),
        Ok(_) if unit == "m" => {
            Err("`m` is thousandths to Kubernetes; for millions write `M` or `Mi`")
        }
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "it is not negative, and the cast saturates"
        )]
        Ok(amount) if amount.is_finite() => Ok(amount.ceil() as u64),
        _ => Err(EXPECTED),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_notation() {
        for (text, amount) in [
            ("0", 0),
            ("500", 500),
            ("7B", 7),
            ("1.5", 2),
            ("1.1k", 1100),
            ("1 K", 1000),
            ("1.5Ki", 1536),
            ("2e6", 2_000_000),
            ("1E3", 1000),
            ("25MB", 25_000_000),
            ("25mb", 25_000_000),
            ("10MiB", 10 << 20),
            ("4GiB", 4 << 30),
            ("1E", 10_u64.pow(18)),
            ("99Ei", u64::MAX),
        ] {
            assert_eq!(parse_quantity(text), Ok(amount), "{text}");
        }
        for text in ["", "k", "MiB", "-1", "-1Gi", "1XB", "1BB", "500m", "NaN", "inf", "inf Ki"] {
            assert!(parse_quantity(text).is_err(), "{text}");
        }
    }
}
