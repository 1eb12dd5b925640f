//! Finds mistakes of type when the profile loads. The interpreter has no checker, so each part is run by itself.

use cel::common::ast::{Expr, operators};
use cel::{Context, ExecutionError, IdedExpr, Value};

use crate::binding::children;

pub(crate) const NUMBER: &str = "a number";

/// The kind of value that `node` has in `context`, unless that depends on the values in it.
pub(crate) fn check(
    node: &mut IdedExpr,
    context: &Context<'_, '_>,
) -> Result<Option<&'static str>, String> {
    // The parts of a macro such as `exists` use its own variables, and so cannot be run alone.
    let is_macro = matches!(node.expr, Expr::Comprehension(_));
    let parts = children(&mut node.expr).into_iter().filter(|_| !is_macro);
    let kinds = parts.map(|part| check(part, context)).collect::<Result<Vec<_>, _>>()?;
    if let Expr::Call(call) = &node.expr {
        match (&*call.func_name, &kinds[..]) {
            // The interpreter would take these for unequal, and never say why.
            (operators::EQUALS | operators::NOT_EQUALS, [Some(left), Some(right)])
                if left != right =>
            {
                return Err(mismatch(left, right));
            }
            (operators::IN, [Some(left), _]) => {
                if let Some(Ok(Value::List(items))) = call.args.last().map(|it| context.resolve(it))
                    && let Some(right) = items.iter().map(kind).find(|it| it != left)
                {
                    return Err(mismatch(left, right));
                }
            }
            (operators::CONDITIONAL, [Some(condition), ..]) if *condition != BOOL => {
                return Err(format!("what comes before `?` must be {BOOL}, but is {condition}"));
            }
            (operators::CONDITIONAL, [_, Some(left), Some(right)]) if left != right => {
                return Err(format!("one branch of `?` is {left}, and the other {right}"));
            }
            (operators::LOGICAL_AND | operators::LOGICAL_OR, _)
                if kinds.iter().flatten().any(|&it| it != BOOL) =>
            {
                return Err("`&&` and `||` take only what is true or false".to_owned());
            }
            _ => {}
        }
    }
    match context.resolve(node) {
        Ok(value) => Ok(Some(kind(&value))),
        Err(
            error @ (ExecutionError::UnsupportedBinaryOperator(..)
            | ExecutionError::NoSuchOverload(_)),
        ) => {
            let hint = kinds.len() == 2 && kinds.iter().all(|&it| it == Some(NUMBER));
            Err(format!(
                "{error}{}",
                if hint { "; write `2.0` for `2`, or `double(…)`" } else { "" }
            ))
        }
        Err(ExecutionError::UndeclaredReference(name)) => Err(format!(
            "`{name}` is unknown; a text needs quotes, and a field begins with `request.` or `endpoint.`"
        )),
        // As for a division by zero, other values may do.
        Err(_) => Ok(None),
    }
}

fn mismatch(left: &str, right: &str) -> String {
    format!("{left} is compared with {right}; labels and headers are texts")
}

pub(crate) const BOOL: &str = "true or false";

pub(crate) fn kind(value: &Value) -> &'static str {
    match value {
        Value::Bool(_) => BOOL,
        Value::Int(_) | Value::UInt(_) | Value::Float(_) => NUMBER,
        Value::String(_) => "a text",
        Value::List(_) => "a list",
        Value::Map(_) => "a map",
        _ => "another kind of value",
    }
}
