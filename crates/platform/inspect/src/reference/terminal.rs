//! The reference as plain text.

use std::fmt::{self, Display, Formatter};

use textwrap::{Options, WordSplitter};

use super::entry::{Entry, Parameter};

const WIDTH: usize = 100;

/// A few lines for each of some entries that are sorted by section.
pub(super) struct List<'a>(pub(super) &'a [Entry]);

impl Display for List<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for section in self.0.chunk_by(|one, next| one.section == next.section) {
            writeln!(f, "{}", section[0].section.1)?;
            for entry in section {
                writeln!(f, "  {}", entry.type_name)?;
                paragraph(f, &entry.summary())?;
                let shown = |it: &&Parameter| !it.is_ignored() && !it.path.contains('.');
                let settings: Vec<_> = entry.parameters.iter().filter(shown).map(setting).collect();
                paragraph(f, &settings.join(", "))?;
            }
            writeln!(f)?;
        }
        writeln!(f, "`warmlane plugins TYPE` describes one in full.")
    }
}

/// All of one entry.
pub(super) struct Detail<'a>(pub(super) &'a Entry);

impl Display for Detail<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Entry { type_name, roles, description, parameters, .. } = self.0;
        writeln!(f, "{type_name} ({roles})\n\n{description}\n")?;
        writeln!(f, "Parameters:{}", if parameters.is_empty() { " none" } else { "" })?;
        for parameter in parameters {
            writeln!(f, "  {}  [{}]", setting(parameter), parameter.shape.replace('`', ""))?;
            paragraph(f, &parameter.description)?;
        }
        Ok(())
    }
}

fn setting(Parameter { path, is_required, default, .. }: &Parameter) -> String {
    match (default, is_required) {
        (Some(default), _) => format!("{path}={default}"),
        (None, true) => format!("{path} (required)"),
        (None, false) => path.clone(),
    }
}

fn paragraph(f: &mut Formatter<'_>, text: &str) -> fmt::Result {
    let options = Options::new(WIDTH).break_words(false).word_splitter(WordSplitter::NoHyphenation);
    let mut lines = textwrap::wrap(text, options).into_iter().filter(|line| !line.is_empty());
    lines.try_for_each(|line| writeln!(f, "      {line}"))
}
