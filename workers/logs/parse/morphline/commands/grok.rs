//! The `grok` command.

use super::{Builder, Built, Params};
use crate::workers::logs::parse::engine::{Context, Outcome, control_step, step};
use crate::workers::logs::parse::grok::Pattern;
use crate::workers::logs::parse::record::{Name, Value, check_size};
use crate::workers::logs::parse::regex::{Mode, Subject};

struct Grok {
    expressions: Vec<Expression>,
    required: Required,
    find_substrings: bool,
    add_empty_strings: bool,
}

struct Expression {
    field: Name,
    pattern: Pattern,
    /// The field that each group fills.
    captures: Vec<(usize, Name)>,
}

/// How many of a field's values must match.
#[derive(Clone, Copy)]
enum Required {
    AtLeastOnce,
    Once,
    All,
}

pub(super) fn grok(params: Params, builder: &mut Builder) -> Built {
    let extract = params.choice("extract", &["true", "false", "inplace"])?;
    let find_substrings = params.flag("findSubstrings", false)?;
    let dictionary = builder.dictionary(params)?;
    let mut expressions = Vec::new();
    for (field, source) in params.pairs("expressions")? {
        let text = source.text().ok_or_else(|| source.error("grok: an expression must be a string"))?;
        let field = builder.name(&field);
        match Pattern::new(text, &dictionary, if find_substrings { Mode::Search } else { Mode::Whole }) {
            Ok(pattern) => {
                let captures = pattern.captures().filter(|_| extract != "false");
                let captures = captures.map(|capture| (capture.group, builder.output(capture.field))).collect();
                expressions.push(Expression { field, pattern, captures });
            }
            Err(error) => builder.report(source.error(format!("grok: {error}"))),
        }
    }
    let required = match params.choice("numRequiredMatches", &["atLeastOnce", "once", "all"])? {
        "once" => Required::Once,
        "all" => Required::All,
        _ => Required::AtLeastOnce,
    };
    let grok =
        Grok { expressions, required, find_substrings, add_empty_strings: params.flag("addEmptyStrings", false)? };
    Ok(match extract {
        "true" => control_step(move |run, next| run.on_copy(|run| Ok(grok.apply(run)? && next.run(run)?))),
        _ => step(move |run| grok.apply(run)),
    })
}

impl Grok {
    /// Every expression sees the record as it came, and it keeps the captures only if all of them pass.
    fn apply(&self, run: &mut Context) -> Outcome {
        let original = run.record.entries.len();
        for expression in &self.expressions {
            let (mut values, mut matches) = (0, 0);
            for index in 0..original {
                let (name, value) = run.record.entries[index];
                if name == expression.field {
                    values += 1;
                    matches += usize::from(self.extract(expression, value, run)?);
                }
            }
            let enough = match self.required {
                Required::AtLeastOnce => matches > 0,
                Required::Once => matches == 1,
                Required::All => matches == values,
            };
            if !enough {
                run.record.entries.truncate(original);
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn extract(&self, expression: &Expression, value: Value, run: &mut Context) -> Outcome {
        let Expression { pattern, captures, .. } = expression;
        let (text, entries) = run.record.text_and_entries(value);
        let (subject, spans) = (Subject::new(text), &mut run.scratch.spans);
        let matched = pattern.regex.find(subject, spans)?;
        if let Some(misses) = run.misses.as_mut().filter(|_| !matched) {
            misses.push(pattern.diagnose(text));
        }
        let mut found = matched;
        while found {
            for &(group, name) in captures {
                let span = spans.get(group).filter(|span| self.add_empty_strings || !span.is_empty());
                entries.extend(span.map(|span| (name, value.part(span))));
            }
            check_size(entries.len(), 0)?;
            found = self.find_substrings && !captures.is_empty() && pattern.regex.find_next(subject, spans)?;
        }
        run.record.check_room(0, 0).map(|()| matched)
    }
}
