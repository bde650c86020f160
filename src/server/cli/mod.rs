//! The framework's own commands.

mod connections;
mod definitions;
mod doctor;
mod node_flags;
mod nodes;
mod tasks;

pub(crate) use self::{definitions::print_applied, node_flags::NodeFlags};
use crate::extension::Registry;

pub(crate) fn register(registry: &mut Registry) {
    tasks::register(registry);
    definitions::register(registry);
    nodes::register(registry);
    registry.command(doctor::doctor);
}
