//! Plugins that turn scores into a pick.

mod max_score_picker;
mod random_picker;
mod round_robin_picker;
mod top_k;
mod weighted_random_picker;
