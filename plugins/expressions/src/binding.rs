//! Replaces each use of a field by a numbered variable, so that a wrong name is found when the profile loads, and
//! no map is built for each candidate.

use cel::IdedExpr;
use cel::common::ast::{EntryExpr, Expr, LiteralValue, operators};
use cel::common::value::CowVal;
use cel::context::VariableResolver;
use warmlane_yaml::unknown_name;

use crate::variable::{FIELDS, Field, HEADERS, Subject, Variable};

/// The variables of one expression. Each is named by its position, as no identifier can be.
#[derive(Debug, Default)]
pub(crate) struct Bindings(Vec<Variable>);

/// The values of some bindings.
pub(crate) struct Values<'a>(pub(crate) &'a Bindings, pub(crate) Option<Subject<'a>>);

impl Bindings {
    /// `node` may be so many `levels` deep. The parser does not count a chain of operators, which is as deep as it is long.
    pub(crate) fn bind(&mut self, node: &mut IdedExpr, levels: u16) -> Result<(), String> {
        let levels = levels.checked_sub(1).ok_or("it is nested too deeply")?;
        match variable(&node.expr)? {
            Some(variable) => {
                node.expr = Expr::Ident(self.0.len().to_string());
                self.0.push(variable);
                Ok(())
            }
            None => {
                children(&mut node.expr).into_iter().try_for_each(|child| self.bind(child, levels))
            }
        }
    }

    pub(crate) fn reads_any(&self, names: &[&str]) -> bool {
        self.0.iter().any(|variable| names.contains(&variable.field.name))
    }
}

impl VariableResolver for Values<'_> {
    fn resolve<'b>(&'b self, name: &str) -> Option<CowVal<'b, 'b>> {
        Some(self.0.0.get(name.parse::<usize>().ok()?)?.value(self.1))
    }
}

/// The variable that `expr` spells, if it spells one.
fn variable(expr: &Expr) -> Result<Option<Variable>, String> {
    let entry = match expr {
        Expr::Select(select) => Some((&*select.operand, Some(&*select.field), select.test)),
        Expr::Call(call) => match (&*call.func_name, &call.args[..]) {
            (operators::INDEX, [map, key]) => Some((map, text(key), false)),
            (operators::IN, [key, map]) => Some((map, text(key), true)),
            _ => None,
        },
        _ => None,
    };
    if let Some((map, key, is_test)) = entry
        && let Some(field) = field(&map.expr)?.filter(|field| field.is_map)
    {
        let key = key.ok_or_else(|| format!("a key of `{}` must be a quoted text", field.name))?;
        let key = if field.name == HEADERS { key.to_ascii_lowercase() } else { key.to_owned() };
        return Ok(Some(Variable { field, key, is_test }));
    }
    let is_test = matches!(expr, Expr::Select(select) if select.test);
    match field(expr)? {
        Some(field) if field.is_map => {
            Err(format!("`{0}` needs a key, as in `{0}[\"name\"]`", field.name))
        }
        field => Ok(field.map(|field| Variable { field, key: String::new(), is_test })),
    }
}

/// The field that `expr` names, if it selects from `request` or `endpoint`.
fn field(expr: &Expr) -> Result<Option<&'static Field>, String> {
    let Expr::Select(select) = expr else { return Ok(None) };
    let Expr::Ident(root) = &select.operand.expr else { return Ok(None) };
    let name = format!("{root}.{}", select.field);
    match FIELDS.iter().find(|field| field.name == name) {
        None => Err(unknown_name("field", &name, &FIELDS.each_ref().map(|field| field.name))),
        field => Ok(field),
    }
}

fn text(node: &IdedExpr) -> Option<&str> {
    if let Expr::Literal(LiteralValue::String(text)) = &node.expr {
        Some(text.inner())
    } else {
        None
    }
}

pub(crate) fn children(expr: &mut Expr) -> Vec<&mut IdedExpr> {
    match expr {
        Expr::Call(call) => call.target.as_deref_mut().into_iter().chain(&mut call.args).collect(),
        Expr::Select(select) => vec![&mut select.operand],
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Map(map) => (map.entries.iter_mut())
            .flat_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
                EntryExpr::StructField(field) => vec![&mut field.value],
            })
            .collect(),
        Expr::Comprehension(it) => {
            vec![
                &mut it.iter_range,
                &mut it.accu_init,
                &mut it.loop_cond,
                &mut it.loop_step,
                &mut it.result,
            ]
        }
        Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => Vec::new(),
    }
}
