//! One expression: compiled when the profile loads, and run for each candidate.

use std::sync::{Arc, LazyLock};
use std::thread;

use cel::{Context, Env, IdedExpr, ParseErrors, RuntimeOptions, Value};
use warmlane_plugin::{
    Candidate, Error, InferenceRequest, InvalidParameter, Key, PrefixMatch, RequestState, Setup,
};

use crate::binding::{Bindings, Values};
use crate::type_check::{self, BOOL, kind};
use crate::variable::{PREFIX_FIELDS, Subject};

/// The parser and the interpreter recurse, so an expression's size is what bounds their stack.
const MAX_BYTES: usize = 2048;
const MAX_DEPTH: u16 = 32;

/// Without optimisation, the parser needs more than a thread's usual stack for a long sum.
const PARSER_STACK_BYTES: usize = 64 << 20;

/// The most items that macros such as `exists` may visit in one run.
const MAX_ITERATIONS: u64 = 1000;

static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut environment = Env::stdlib().with_optional_support(false);
    environment.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    Arc::new(environment)
});

pub(crate) struct Expression {
    parameter: &'static str,
    root: IdedExpr,
    bindings: Bindings,
    prefix: Option<Key<PrefixMatch>>,
}

impl Expression {
    /// Compiles the `text` of a `parameter`, whose value must be of one of these `kinds`.
    pub(crate) fn compile(
        (parameter, text): (&'static str, &str),
        kinds: &[&str],
        prefix_producer: Option<&str>,
        setup: &mut Setup<'_>,
    ) -> Result<Self, InvalidParameter> {
        let invalid = |problem: String| InvalidParameter::new(parameter, problem);
        InvalidParameter::check(
            parameter,
            text.len() <= MAX_BYTES,
            &format!("is longer than {MAX_BYTES} bytes"),
        )?;
        let (mut root, bindings) = thread::scope(|scope| {
            let parser = thread::Builder::new().stack_size(PARSER_STACK_BYTES);
            let parser = parser.spawn_scoped(scope, || parse(text)).map_err(|it| it.to_string())?;
            parser.join().map_err(|_| "it cannot be parsed".to_owned())?
        })
        .map_err(invalid)?;

        let (samples, mut context) =
            (Values(&bindings, None), Context::with_env(ENVIRONMENT.clone()));
        context.set_variable_resolver(&samples);
        let kind = type_check::check(&mut root, &context).map_err(invalid)?;
        drop(context);
        if let Some(kind) = kind.filter(|kind| !kinds.contains(kind)) {
            return Err(invalid(format!("must be {}, but is {kind}", kinds.join(", or "))));
        }
        let prefix = bindings.reads_any(&PREFIX_FIELDS).then(|| setup.needs(prefix_producer));
        Ok(Self { parameter, root, bindings, prefix })
    }

    /// Its value on each of the `candidates`, as a number. True is 1.
    pub(crate) fn run<'a>(
        &'a self,
        request: &'a InferenceRequest,
        state: &'a RequestState,
        candidates: &'a [Candidate<'_>],
    ) -> impl Iterator<Item = Result<f64, Error>> {
        let (prefix, environment) =
            (self.prefix.and_then(|key| state.get(key)), Context::with_env(ENVIRONMENT.clone()));
        candidates.iter().map(move |candidate| {
            let values = Values(&self.bindings, Some(Subject { request, prefix, candidate }));
            let mut context = environment.new_inner_scope();
            context.set_variable_resolver(&values);
            match context.resolve(&self.root) {
                Ok(Value::Bool(is_true)) => Ok(is_true.into()),
                Ok(Value::Float(number)) => Ok(number),
                Ok(Value::Int(number)) => Ok(number as f64),
                Ok(Value::UInt(number)) => Ok(number as f64),
                Ok(other) => {
                    Err(format!("`{}` is {}, not a number or {BOOL}", self.parameter, kind(&other))
                        .into())
                }
                Err(error) => Err(format!("`{}`: {error}", self.parameter).into()),
            }
        })
    }
}

fn parse(text: &str) -> Result<(IdedExpr, Bindings), String> {
    let parsed = ENVIRONMENT.parser().max_recursion_depth(MAX_DEPTH).parse(text);
    let (mut root, mut bindings) = (parsed.map_err(|errors| first(&errors))?, Bindings::default());
    bindings.bind(&mut root, MAX_DEPTH)?;
    Ok((root, bindings))
}

/// The first error, with its place in the expression. The rest mostly follow from it.
fn first(errors: &ParseErrors) -> String {
    match errors
        .errors
        .first()
        .map(|error| (error.pos, error.msg.replace("'\u{a0}'", "a no-break space")))
    {
        Some(((1, column), message)) => format!("at character {column}: {message}"),
        Some(((line @ 2.., column), message)) => {
            format!("at character {column} of its line {line}: {message}")
        }
        Some((_, message)) => message,
        None => "it is not an expression".to_owned(),
    }
}
