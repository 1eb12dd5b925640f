//! Kubernetes' way to write an amount, as in `500`, `1k`, `1.5Gi` or `2e6`.

const DECIMAL: [(&str, i32); 7] =
    [("m", -3), ("k", 3), ("M", 6), ("G", 9), ("T", 12), ("P", 15), ("E", 18)];
const BINARY: [(&str, i32); 6] =
    [("Ki", 10), ("Mi", 20), ("Gi", 30), ("Ti", 40), ("Pi", 50), ("Ei", 60)];

/// Reads `text`. As in Kubernetes, a fraction is rounded up and a huge amount is capped.
pub(crate) fn parse(text: &str) -> Result<u64, &'static str> {
    let split = |(suffix, exponent): (&str, i32)| Some((text.strip_suffix(suffix)?, exponent));
    let amount = if let Some((number, exponent)) = DECIMAL.into_iter().find_map(split) {
        // A product would make 1.1k a little over 1100.
        format!("{number}e{exponent}").parse()
    } else {
        let (number, exponent) = BINARY.into_iter().find_map(split).unwrap_or((text, 0));
        number.parse().map(|number: f64| number * 2_f64.powi(exponent))
    };
    match amount {
        Ok(amount) if amount < 0.0 => Err("a quantity must not be negative"),
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "it is not negative, and the cast saturates"
        )]
        Ok(amount) if amount.is_finite() => Ok(amount.ceil() as u64),
        _ => Err("expected a quantity, such as 5000, 10k, 1G or 512Mi"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_notation() {
        let texts = ["0", "500", "1.1k", "1.5Ki", "2e6", "1E3", "1E", "1500m", "99Ei"];
        let amounts = [0, 500, 1100, 1536, 2_000_000, 1000, 10_u64.pow(18), 2, u64::MAX];
        assert_eq!(texts.map(parse), amounts.map(Ok));
        for text in ["", "k", "-1", "-1Gi", "1GB", "1K", "1 k", "NaN", "inf"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
