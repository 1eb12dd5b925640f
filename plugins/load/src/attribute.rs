//! Where the attribute filter and scorer find their number.

use warmlane_plugin::InvalidParameter;

/// The key in [`EndpointMetrics::custom`](warmlane_plugin::EndpointMetrics::custom) of the attribute
/// `name`, which `parameter` gave.
pub(crate) fn key(
    parameter: &'static str,
    name: &str,
    producer: Option<&str>,
) -> Result<String, InvalidParameter> {
    InvalidParameter::check(parameter, !name.is_empty(), "must not be empty")?;
    Ok(match producer {
        None | Some("" | "core-metrics-extractor") => name.to_owned(),
        Some(producer) => format!("{name}/{producer}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_another_producer_is_part_of_the_key() {
        let producers = [None, Some(""), Some("core-metrics-extractor"), Some("other")];
        let keys = producers.map(|producer| key("attribute", "heat", producer).unwrap());
        assert_eq!(keys, ["heat", "heat", "heat", "heat/other"]);
    }
}
