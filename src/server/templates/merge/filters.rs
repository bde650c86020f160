//! Lets text filters see the values in a captured block, where they would otherwise see only markers.

use std::sync::Arc;

use minijinja::{
    Environment, Error, ErrorKind, State, Value,
    value::{Rest, ValueOrKwargs},
};
use parking_lot::Mutex;

use super::slots::Slots;

/// These would pass over a marker, or measure it, and so give a wrong result with no error.
const TEXT_FILTERS: &str = "capitalize count e escape indent length lines lower replace split title tojson trim upper";

/// What the engine itself charges for data.
const BYTES_PER_FUEL: usize = 64;

/// Wraps each text filter, so that the markers in its input are replaced by their values first.
pub(super) fn resolve_markers(environment: &mut Environment<'static>, slots: &Arc<Mutex<Slots>>) {
    let unwrapped = Arc::new(environment.clone());
    for name in TEXT_FILTERS.split(' ') {
        let (unwrapped, slots) = (unwrapped.clone(), slots.clone());
        environment.add_filter(name, move |state: &State, arguments: Rest<ValueOrKwargs>| -> Result<Value, Error> {
            let mut arguments: Vec<Value> = arguments.0.into_iter().map(Value::from).collect();
            if let Some(text) = arguments.first().and_then(Value::as_str) {
                let text = resolve(text, &slots.lock(), name)?;
                state.consume_fuel((text.len() / BYTES_PER_FUEL) as u64)?;
                arguments[0] = text.into();
            }
            let mut inner = unwrapped.empty_state();
            let filtered = inner.apply_filter(name, &arguments)?;
            state.consume_fuel(inner.fuel_levels().map_or(0, |(used, _)| used))?;
            Ok(filtered)
        });
    }
}

fn resolve(text: &str, slots: &Slots, filter: &str) -> Result<String, Error> {
    let invalid = |cause| Error::new(ErrorKind::InvalidOperation, cause);
    let text = slots.plain(text).map_err(invalid)?;
    // Only a secret's marker stands for itself.
    if slots.any_in(&text) {
        return Err(invalid(format!("a secret can only be written whole, so `{filter}` cannot be applied to it")));
    }
    Ok(text)
}
