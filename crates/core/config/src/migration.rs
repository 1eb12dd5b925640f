//! Rewrites a profile in the spellings of older releases, ours and upstream's, to today's.
//!
//! No other module and no plugin knows an old spelling. A value keeps its position when it is moved, so
//! warnings and later errors point at the line that the user wrote.

mod edit;
mod plugins;
mod sections;
mod split;

use warmlane_yaml::Node;

pub(crate) use self::plugins::new_type_name;
pub(crate) use self::sections::OLD_API_VERSION;
use crate::problem::Report;

/// Returns the parameters that an old profile gives the default saturation detector. Today's spelling has
/// no place for them, since a detector that is listed in `plugins` may also become a filter.
pub(crate) fn migrate(root: &mut Node, report: &mut Report) -> Option<Node> {
    plugins::migrate(root, report);
    sections::migrate(root, report)
}
