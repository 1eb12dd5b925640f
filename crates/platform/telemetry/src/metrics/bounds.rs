//! The buckets of the request histograms. They are upstream's, since dashboards name them.

pub(crate) const SECONDS: &[f64] = &[
    0.005, 0.025, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0, 1.25, 1.5, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0,
    10.0, 15.0, 20.0, 30.0, 45.0, 60.0, 120.0, 180.0, 240.0, 300.0, 360.0, 480.0, 600.0, 900.0,
    1200.0, 1800.0, 2700.0, 3600.0,
];
pub(crate) const FIRST_TOKEN_SECONDS: &[f64] = up_to(SECONDS, 120.0);

const ONE_TWO_FIVE: &[f64] = &[
    0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0,
    10.0,
];
pub(crate) const NORMALIZED_TOKEN_SECONDS: &[f64] = ONE_TWO_FIVE.split_at(3).1;
pub(crate) const TOKEN_SECONDS: &[f64] = up_to(ONE_TWO_FIVE, 2.0).split_at(2).1;

pub(crate) const QUEUE_SECONDS: &[f64] = &[
    0.0001, 0.0005, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0,
    60.0,
];

/// 32778 is upstream's typo for 32768, kept because it shows in the `le` label.
pub(crate) const TOKENS: &[f64] = &[
    1.0,
    8.0,
    16.0,
    32.0,
    64.0,
    128.0,
    256.0,
    512.0,
    1024.0,
    2048.0,
    4096.0,
    8192.0,
    16384.0,
    32778.0,
    65536.0,
    131_072.0,
    262_144.0,
    524_288.0,
    1_048_576.0,
];
pub(crate) const OUTPUT_TOKENS: &[f64] = up_to(TOKENS, 8192.0);
pub(crate) const RESPONSE_BYTES: &[f64] = up_to(TOKENS, 65536.0);

/// The powers of two from 64 to 2^30.
pub(crate) const REQUEST_BYTES: &[f64] = &{
    let mut bounds = [64.0; 25];
    let mut index = 1;
    while index < bounds.len() {
        bounds[index] = 2.0 * bounds[index - 1];
        index += 1;
    }
    bounds
};

const fn up_to(mut bounds: &'static [f64], last: f64) -> &'static [f64] {
    while let [lower @ .., highest] = bounds
        && *highest > last
    {
        bounds = lower;
    }
    bounds
}
