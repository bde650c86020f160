//! Compiles filters, and the conditions that steer an event among them.

use super::builder::Builder;
use super::common::COMMON_OPTIONS;
use super::condition::Test;
use super::custom::CustomFilters;
use super::filters::BUILT_IN;
use super::options::Options;
use super::tree::{Branch, Node, Place, Plugin};
use crate::nearest;
use crate::workers::logs::parse::engine::{Action, Context, Next, Step, control_step, step};
use crate::workers::logs::parse::reject::{Cause, Reject};

const MAX_STEPS: usize = 10_000;

/// Each `split`, and each condition around one, takes some of the stack.
const MAX_CONTROL_STEPS: usize = 100;

/// What to do without a filter that is often met.
const ADVICE: [(&str, &str); 6] = [
    ("ruby", "write its code as a filter in Rust"),
    ("aggregate", "keep the events apart, and sum them up with `hotseat stats`"),
    ("clone", "give a second task another log type"),
    ("multiline", "use the multiline codec in the input, or the log type's `multiline`"),
    ("uuid", "use `fingerprint { method => \"UUID\" }`"),
    ("metrics", "count the events with `hotseat stats`"),
];

pub(super) struct Compiler<'b, 'a, 's> {
    pub builder: &'b mut Builder<'a, 's>,
    pub custom: &'b CustomFilters,
    pub control_steps: usize,
}

impl Compiler<'_, '_, '_> {
    pub fn steps(&mut self, nodes: &[Node]) -> Vec<Step> {
        let step = |node: &Node| match node {
            Node::Plugin(plugin) => self.numbered(&plugin.name, &plugin.place, |this| this.filter(plugin)),
            Node::Branches(branches) => {
                self.numbered("if", &branches.first()?.place, |this| Some(this.branches(branches)))
            }
        };
        nodes.iter().filter_map(step).collect()
    }

    fn numbered(
        &mut self,
        name: &str,
        place: &Place,
        compile: impl FnOnce(&mut Self) -> Option<Action>,
    ) -> Option<Step> {
        let count = self.builder.program.next_number();
        if count == MAX_STEPS {
            self.builder.errors.report(place.error(format!("a pipeline may have {MAX_STEPS} filters and conditions")));
        }
        let numbered = self.builder.program.label(Cause::CommandFailed, format!("{name} at {place}"));
        let action = (count < MAX_STEPS).then(|| compile(self))??;
        self.control_steps += usize::from(matches!(action, Action::Control(_)));
        if self.control_steps == MAX_CONTROL_STEPS + 1 && matches!(action, Action::Control(_)) {
            let limit = format!("a pipeline may have {MAX_CONTROL_STEPS} `split` filters and conditions around them");
            self.builder.errors.report(place.error(limit));
        }
        Some(numbered(action))
    }

    fn filter(&mut self, plugin: &Plugin) -> Option<Action> {
        let name = plugin.name.as_str();
        let (custom, built_in) = (self.custom.get(name), BUILT_IN.iter().find(|(known, ..)| *known == name));
        let Some(build) = custom.or(built_in.map(|(.., build)| *build)) else {
            let known = BUILT_IN.iter().map(|(name, ..)| *name).chain(self.custom.names());
            let meant =
                nearest(name, known).filter(|known| strsim::damerau_levenshtein(known, name) <= 1 + name.len() / 6);
            let advice = match (ADVICE.iter().find(|(known, _)| *known == name), meant) {
                (Some((_, advice)), _) => (*advice).to_owned(),
                (None, Some(known)) => format!("did you mean `{known}`?"),
                (None, None) => "remove it, or register a Rust filter of that name".to_owned(),
            };
            self.builder.errors.report(plugin.place.error(format!("the filter `{name}` is not supported; {advice}")));
            return None;
        };
        let options = Options::new(plugin, &self.builder.log_type.variables, |_| true);
        if let Some((_, known, _)) = built_in.filter(|_| custom.is_none()) {
            options.refuse_others(&format!("{known} {COMMON_OPTIONS}"));
        }
        let action = build(&options, self.builder);
        self.builder.finish(options);
        action
    }

    fn branches(&mut self, branches: &[Branch]) -> Action {
        let mut compiled = Vec::new();
        self.builder.depth += 1;
        // A branch does not see what another sets, but what follows them sees it all.
        let (before, mut after) = (self.builder.written.clone(), self.builder.written.clone());
        for Branch { place, condition, body } in branches {
            let test = condition.as_ref().map(|condition| Test::new(condition, self.builder)).transpose();
            let test = test.map_err(|error| self.builder.errors.report(place.error(error))).ok().flatten();
            compiled.push((test, self.steps(body)));
            after.extend(std::mem::replace(&mut self.builder.written, before.clone()));
        }
        self.builder.written = after;
        self.builder.depth -= 1;
        if compiled.iter().flat_map(|(_, steps)| steps).any(|step| matches!(step.action, Action::Control(_))) {
            control_step(move |run, next| next.after(choose(&compiled, run)?).run(run))
        } else {
            step(move |run| Next::ACCEPT.after(choose(&compiled, run)?).run(run))
        }
    }
}

/// The steps of the first branch whose condition holds.
fn choose<'a>(branches: &'a [(Option<Test>, Vec<Step>)], run: &mut Context) -> Result<&'a [Step], Reject> {
    for (test, steps) in branches {
        if test.as_ref().map_or(Ok(true), |test| test.holds(run))? {
            return Ok(steps);
        }
    }
    Ok(&[])
}
