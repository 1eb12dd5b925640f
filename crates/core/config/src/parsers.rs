//! Who decides how a request is read.

use warmlane_plugin::Parser;
use warmlane_plugin::runtime::Named;

use crate::document::Document;
use crate::instances::Instances;
use crate::problem::Report;

/// The listed parsers. As upstream, one may be listed by its type without being declared.
pub(crate) fn listed<'a>(
    document: &Document<'a>,
    instances: &mut Instances<'a>,
    report: &mut Report,
) -> Vec<Named<dyn Parser>> {
    let names = document.parsers.iter();
    names.filter_map(|name| instances.resolve_or_imply(name, report)).collect()
}
