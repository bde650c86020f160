//! A form's markup.

use maud::{Markup, Render, html};
use serde_json::Value;

use super::{
    Form,
    field::{Field, Scalar, Shape},
};
use crate::{
    config::Problem,
    extension::console::{Tone, notice, widgets::prose},
};

/// In a table with more fields than this, the optional ones that are empty are folded away.
const SHORT_TABLE: usize = 6;

impl Render for Form {
    fn render(&self) -> Markup {
        html! { (self.refusal()) (self.controls()) }
    }
}

impl Form {
    /// Says that the form was turned down, with the problems that no field shows.
    pub(in crate::extension::console) fn refusal(&self) -> Markup {
        let unplaced = self.problems_of(&self.root);
        let content = html! {
            strong { "Nothing was stored." }
            @if unplaced.len() < self.problems.len() { " See the marked fields." }
            @for problem in unplaced { p { (prose(&problem.to_string())) } }
        };
        html! { #form-refusal { @if !self.problems.is_empty() { (notice(Tone::Bad, content)) } } }
    }

    pub(in crate::extension::console) fn controls(&self) -> Markup {
        self.fields(self.root.children())
    }

    fn fields(&self, fields: &[Field]) -> Markup {
        let is_shown = |field: &&Field| {
            fields.len() <= SHORT_TABLE
                || field.required
                || field.is_filled(&self.entries)
                || self.featured.contains(&field.path)
                || self.problems.iter().any(|problem| field.covers(&problem.key))
        };
        let (shown, folded): (Vec<_>, Vec<_>) = fields.iter().partition(is_shown);
        html! {
            @for field in shown { (self.field(field)) }
            @if !folded.is_empty() {
                details.more { summary { "More options" } .form { @for field in folded { (self.field(field)) } } }
            }
        }
    }

    fn field(&self, field: &Field) -> Markup {
        let (id, text) = (format!("field-{}", field.path), self.entries.get(&field.path).unwrap_or_default());
        let problems = self.problems_of(field);
        let control = Control { name: &field.path, id: Some(&id), label: None, invalid: !problems.is_empty(), field };
        let notes = html! {
            div id={ (id) "-notes" } {
                @for problem in &problems { p.problem role="alert" { (prose(&detail(field, problem))) } }
                p.hint { (prose(&field.description)) @if matches!(field.shape, Shape::Lines(_)) { " One a line." } }
            }
        };
        let title = html! { (field.title) @if !field.required { " " small { "optional" } } };
        html! {
            @match &field.shape {
                Shape::Table(fields) => fieldset.form { legend { (field.title) } (notes) (self.fields(fields)) },
                Shape::Pairs(scalar) => fieldset.field { legend { (field.title) } (self.pairs(field, scalar)) (notes) },
                Shape::Flag => .field {
                    label.check { input id=(id) type="checkbox" name=(field.path) value="true" checked[!text.is_empty()]; (field.title) }
                    (notes)
                },
                Shape::Lines(_) => .field { label for=(id) { (title) } (control.showing(&Scalar::Paragraph, text, &[])) (notes) },
                Shape::One(scalar) => .field {
                    label for=(id) { (title) }
                    (control.showing(scalar, text, &self.suggestions(field)))
                    (notes)
                },
            }
        }
    }

    /// The last row is blank. The script adds another when it is typed in.
    fn pairs(&self, field: &Field, scalar: &Scalar) -> Markup {
        let [keys, values] = field.pair_names();
        let control = Control { name: &values, id: None, label: Some("Value"), invalid: false, field };
        html! {
            @for (key, value) in field.pairs(&self.entries).into_iter().chain([("", "")]) {
                .pair {
                    input name=(keys) value=(key) aria-label="Name" placeholder="name" spellcheck="false" autocomplete="off";
                    (control.showing(scalar, value, &[]))
                }
            }
        }
    }

    fn suggestions(&self, field: &Field) -> Vec<String> {
        self.suggestions.get(&field.key).cloned().unwrap_or_default()
    }

    /// Those that lie in `field`, and in none of the fields inside it.
    fn problems_of(&self, field: &Field) -> Vec<&Problem> {
        let is_inside = |problem: &&Problem| field.path.is_empty() || field.covers(&problem.key);
        let is_own = |problem: &&Problem| !field.children().iter().any(|child| child.covers(&problem.key));
        self.problems.iter().filter(is_inside).filter(is_own).collect()
    }
}

/// A problem's message, with its key if that says more than the field's label does.
fn detail(field: &Field, problem: &Problem) -> String {
    if problem.key == field.path { problem.message.clone() } else { problem.to_string() }
}

struct Control<'a> {
    field: &'a Field,
    name: &'a str,
    id: Option<&'a str>,
    label: Option<&'a str>,
    invalid: bool,
}

impl Control<'_> {
    fn showing(&self, scalar: &Scalar, text: &str, suggestions: &[String]) -> Markup {
        let Self { field, name, id, label, .. } = *self;
        let (notes, list) = (id.map(|id| format!("{id}-notes")), id.map(|id| format!("{id}-values")));
        let (invalid, required) = (self.invalid.then_some("true"), field.required.then_some("true"));
        let shown = |value: &Option<Value>| Some(field.write(value.as_ref().filter(|_| id.is_some())?).pop()?.1);
        let default = shown(&field.default);
        // An example must not pass for a default.
        let sample = default.clone().or_else(|| Some(format!("e.g. {}", shown(&field.example)?)));
        let sample = sample.or_else(|| label.filter(|_| *scalar != Scalar::Json).map(str::to_lowercase));
        let is_secret = *scalar == Scalar::Secret;
        html! {
            @if let Scalar::Choice(listed) = scalar {
                select id=[id] name=(name) aria-label=[label] aria-describedby=[notes] aria-invalid=[invalid] {
                    option value="" { @if let Some(default) = &default { (default) " (default)" } }
                    @for choice in listed.iter().map(|choice| scalar.write(choice)) {
                        option value=(choice) selected[choice == text] { (choice) }
                    }
                }
            } @else if matches!(scalar, Scalar::Paragraph | Scalar::Json) || (text.contains('\n') && !is_secret) {
                // A browser drops the line break that follows the tag, so the text's own first one survives.
                textarea id=[id] name=(name) rows=(text.lines().count().clamp(1, 20)) spellcheck="false"
                    placeholder=[sample.as_deref().or((*scalar == Scalar::Json).then_some("JSON"))]
                    aria-label=[label] aria-describedby=[notes] aria-invalid=[invalid] aria-required=[required] { "\n" (text) }
            } @else {
                input id=[id] name=(name) type=[is_secret.then_some("password")] value=[(!is_secret).then_some(text)]
                    inputmode=[(*scalar == Scalar::Number).then_some("decimal")] placeholder=[sample] spellcheck="false"
                    autocomplete=(if is_secret { "new-password" } else { "off" }) list=[list.as_ref().filter(|_| !suggestions.is_empty())]
                    aria-label=[label] aria-describedby=[notes] aria-invalid=[invalid] aria-required=[required];
                @if !suggestions.is_empty() { datalist id=[list] { @for value in suggestions { option value=(value) {} } } }
            }
        }
    }
}
