//! A request needs both prefill and decode, so a pool is as full as the fuller of the two.

use warmlane_plugin::Candidate;

const ROLE_LABEL: &str = "llm-d.ai/role";

/// Caps one endpoint's level in a mean, so that one stuck endpoint cannot saturate an idle pool.
pub(crate) const MAX_LEVEL: f64 = 1.5;

/// Sums what `measure` finds over the endpoints of each stage, and returns the higher `level`.
///
/// `level` gets the sums and the number of endpoints. A stage that has none is left out.
pub(crate) fn fullest_stage<const N: usize>(
    candidates: &[Candidate<'_>],
    measure: impl Fn(&Candidate<'_>) -> [f64; N],
    level: impl Fn([f64; N], f64) -> f64,
) -> f64 {
    let mut stages = [([0.0; N], 0_u32); 2];
    for candidate in candidates {
        let measures = measure(candidate);
        for ((sums, count), serves) in stages.iter_mut().zip(prefills_and_decodes(candidate)) {
            if serves {
                sums.iter_mut().zip(measures).for_each(|(sum, measure)| *sum += measure);
                *count += 1;
            }
        }
    }
    let served = stages.into_iter().filter(|&(_, count)| count > 0);
    served.map(|(sums, count)| level(sums, count.into())).fold(0.0, f64::max)
}

pub(crate) fn prefills_and_decodes(candidate: &Candidate<'_>) -> [bool; 2] {
    match candidate.endpoint().label(ROLE_LABEL) {
        Some("encode") => [false, false],
        Some("prefill" | "encode-prefill") => [true, false],
        Some("prefill-decode" | "both" | "encode-prefill-decode") => [true, true],
        _ => [false, true],
    }
}

#[cfg(test)]
mod tests {
    use warmlane_testkit::{Pod, candidates};

    use super::*;

    #[test]
    fn the_fuller_stage_counts() {
        let pod = |role, requests| Pod::new(role).label(ROLE_LABEL, role).load(requests, 0);
        let pools = [
            vec![pod("prefill", 8), pod("decode", 2), pod("encode", 99)],
            vec![pod("prefill", 1), pod("both", 3), Pod::new("unlabelled").load(9, 0)],
            vec![pod("encode", 99)],
        ];
        let requests = |pod: &Candidate<'_>| [pod.load().requests.into()];
        let means = pools.map(|it| fullest_stage(&candidates(&it), requests, |[sum], n| sum / n));
        assert_eq!(means.to_vec(), [8.0, 6.0, 0.0]);
    }
}
