//! The `grok` command.

use super::{Builder, Built, Params};
use crate::workers::logs::parse::engine::{Context, Extractor, Outcome, control_step, step};
use crate::workers::logs::parse::grok::Pattern;
use crate::workers::logs::parse::record::Name;
use crate::workers::logs::parse::regex::Mode;

struct Grok {
    expressions: Vec<Expression>,
    required: Required,
}

struct Expression {
    field: Name,
    extractor: Extractor,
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
    let keep_empty = params.flag("addEmptyStrings", false)?;
    let dictionary = builder.dictionary(params)?;
    let mut expressions = Vec::new();
    for (field, source) in params.pairs("expressions")? {
        let text = source.text().ok_or_else(|| source.error("grok: an expression must be a string"))?;
        let field = builder.name(&field);
        match Pattern::new(text, &dictionary, if find_substrings { Mode::Search } else { Mode::Whole }) {
            Ok(pattern) => {
                let captures = pattern.captures().filter(|_| extract != "false");
                let captures = captures.map(|capture| (capture.group, builder.output(capture.field))).collect();
                let extractor = Extractor { pattern, captures, keep_empty, every_match: find_substrings };
                expressions.push(Expression { field, extractor });
            }
            Err(error) => builder.report(source.error(format!("grok: {error}"))),
        }
    }
    let required = match params.choice("numRequiredMatches", &["atLeastOnce", "once", "all"])? {
        "once" => Required::Once,
        "all" => Required::All,
        _ => Required::AtLeastOnce,
    };
    let grok = Grok { expressions, required };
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
                    matches += usize::from(expression.extractor.extract(value, run)?);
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
}
