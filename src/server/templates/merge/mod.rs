//! Merges values into a body, so that no value can be taken for syntax.
//!
//! Jinja does not write a value, only a [marker](slots) for it. What comes out is the author's own text, which tells
//! where each marker stands; only then is each value put in, escaped for that place.

mod definitions;
mod filters;
mod hocon;
mod properties;
mod slots;
mod tags;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, sync::Arc};

use minijinja::{Environment, ErrorKind, UndefinedBehavior, syntax::SyntaxConfig, value::Serde};
use parking_lot::Mutex;
use serde_json::Value;

use self::slots::{Markers, Slots};
use super::{Template, Values, parameter::Type};
use crate::config::{Problem, Secret, shorten};

pub(super) const LARGEST_RESULT: usize = 256 << 10;
const LARGEST_BODY: usize = 64 << 10;
/// One unit pays for a step or for 64 bytes, so this bounds memory too.
const FUEL: u64 = 200_000;
const DEEPEST_CALL: usize = 50;
/// Jinja recurses once for each link of a chain like `a + a + …`, and for each level of a list that a loop has nested.
/// This holds the longest that the limits above allow. Only the part that is used takes memory.
const STACK: usize = 256 << 20;

const MASK: &str = "********";

/// What a template makes of its values.
#[derive(Debug)]
pub(super) enum Merged {
    /// A document in the shape of a definitions file.
    Definitions(Value),
    Properties(Properties),
}

/// The text for a znode.
#[derive(Debug)]
pub(super) struct Properties {
    pub(super) znode: String,
    pub(super) text: Secret,
    /// The text with [`MASK`] for each secret: all that may be shown or kept anywhere else.
    pub(super) masked: String,
}

/// `values` are already checked against the parameters.
pub(super) fn merge(template: &Template, values: &Values) -> Result<Merged, Problem> {
    // A marker that the body has cut up or run into a number is not found again, and would stay in the result. Then
    // two sets of markers give two results.
    let both = on_deep_stack(|| Markers::pair().map(|markers| merge_with(markers, template, values)));
    let [first, second] = both.map_err(|cause| Problem::new("", cause))?;
    match (first?, second?) {
        (Merged::Definitions(first), Merged::Definitions(second)) if first == second => Ok(Merged::Definitions(first)),
        (Merged::Properties(first), Merged::Properties(second))
            if (&first.znode, &first.masked) == (&second.znode, &second.masked) =>
        {
            Ok(Merged::Properties(first))
        }
        _ => Err(Problem::new(
            "body",
            "a value outside quotes must stand alone, and a secret or a captured block can only be written whole",
        )),
    }
}

/// The names that `source` expects to be given.
pub(super) fn variables(source: &str) -> Result<BTreeSet<String>, String> {
    on_deep_stack(|| {
        let (environment, source) = (environment()?, normalize(source)?);
        let compiled = environment.template_from_str(&source).map_err(|error| describe(&error, &source))?;
        let is_given = |name: &String| environment.globals().all(|(global, _)| global != name);
        Ok(compiled.undeclared_variables(false).into_iter().filter(is_given).collect())
    })?
}

fn on_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, String> {
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().name("template".to_owned()).stack_size(STACK).spawn_scoped(scope, work);
        let thread = thread.map_err(|error| format!("cannot start a thread for the template: {error}"))?;
        thread.join().map_err(|_| "the template engine failed".to_owned())
    })
}

fn merge_with(markers: Markers, template: &Template, values: &Values) -> Result<Merged, Problem> {
    let (mut slots, mut context, mut secrets) = (Slots::new(markers), values.clone(), Vec::new());
    // The body never sees a secret, so neither its output nor its errors can hold one.
    for parameter in template.parameters.iter().filter(|parameter| parameter.kind == Type::Secret) {
        if let Some(value) = context.get_mut(&parameter.name) {
            secrets.push(std::mem::replace(value, slots.reserve().into()));
        }
    }
    let slots = Arc::new(Mutex::new(slots));
    let in_body = |cause| Problem::new("body", cause);
    let body = render(&template.body, &context, &slots).map_err(in_body)?;
    let Some(znode) = &template.znode else {
        return definitions::fill(&body, &slots.lock()).map(Merged::Definitions).map_err(in_body);
    };

    let in_znode = |cause| Problem::new("znode", cause);
    let znode = render(znode, &context, &slots).map_err(in_znode)?;
    let slots = slots.lock();
    let znode = slots.plain(&znode).map_err(in_znode)?;
    let znode = slots.splice(&znode, |_| Err("a secret cannot be part of a path".to_owned())).map_err(in_znode)?;
    let body = properties::fill(&body, &slots).map_err(in_body)?;
    let reveal = |position: slots::MarkerPosition<'_>| {
        let secret = secrets.get(position.index).and_then(Value::as_str);
        Ok(properties::escape(secret.unwrap_or_default(), false))
    };
    Ok(Merged::Properties(Properties {
        znode,
        text: Secret::new(slots.splice(&body, reveal).map_err(in_body)?),
        masked: slots.splice(&body, |_| Ok(MASK.to_owned())).map_err(in_body)?,
    }))
}

/// The fixed text, with a marker for each value.
fn render(source: &str, context: &Values, slots: &Arc<Mutex<Slots>>) -> Result<String, String> {
    let source = normalize(source)?;
    let (mut environment, held) = (environment()?, slots.clone());
    filters::resolve_markers(&mut environment, slots);
    environment.set_formatter(move |output, _, value| {
        let marker = held.lock().insert(value);
        Ok(output.write_str(&marker.map_err(|cause| minijinja::Error::new(ErrorKind::InvalidOperation, cause))?)?)
    });
    let text = environment.render_str(&source, Serde(context)).map_err(|error| describe(&error, &source))?;
    slots.lock().count_bytes(text.len())?;
    Ok(text)
}

fn environment<'a>() -> Result<Environment<'a>, String> {
    let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).keep_trailing_newline(true).build();
    let mut environment = Environment::new();
    environment.set_syntax(syntax.map_err(|error| error.to_string())?);
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    environment.set_fuel(Some(FUEL));
    environment.set_recursion_limit(DEEPEST_CALL);
    environment.set_debug(false);
    Ok(environment)
}

fn normalize(source: &str) -> Result<String, String> {
    if source.len() > LARGEST_BODY {
        return Err(format!("larger than the limit of {} KiB", LARGEST_BODY >> 10));
    }
    let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    tags::check_lengths(&source).map(|()| source)
}

fn describe(error: &minijinja::Error, source: &str) -> String {
    let cause = match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => format!("the work is over the limit of {FUEL} steps"),
        (ErrorKind::UndefinedError, _) => slots::MISSING.to_owned(),
        (ErrorKind::InvalidOperation, Some(detail)) => detail.to_owned(),
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
    };
    let line = error.line().and_then(|number| Some((number, source.lines().nth(number.checked_sub(1)?)?)));
    match line {
        Some((number, line)) => format!("line {number}, `{}`: {cause}", shorten(line.trim(), 80)),
        None => cause,
    }
}
