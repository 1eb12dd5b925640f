//! Plugins that turn scores into a pick.

mod max_score_picker;
mod random_picker;
mod round_robin_picker;
mod shortlist;
mod weighted_random_picker;
