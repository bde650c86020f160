//! Filters that change how many events there are: `drop` and `split`.

use super::{Action, Builder, Common, Options, Status, filter};
use crate::workers::logs::parse::engine::{control_step, cut, literal_pattern};
use crate::workers::logs::parse::logstash::template::ruby_regex;
use crate::workers::logs::parse::record::check_size;

pub(super) fn drop(options: &Options, builder: &mut Builder) -> Option<Action> {
    let (share, number) = (options.number("percentage").unwrap_or(100.0) / 100.0, builder.program.next_number());
    filter(options, builder, &[], move |run| {
        Ok(if run.is_sampled(share, number, 0) { Status::Dropped } else { Status::Skipped })
    })
}

pub(super) fn split(options: &Options, builder: &mut Builder) -> Option<Action> {
    let field = builder.field(options.text_or("field", "message"));
    let target = builder.target(options, "target").unwrap_or(field);
    builder.declare_copy(field, target);
    // Logstash's manual shows the default as "\n", and pipelines copy that.
    let terminator = options.text_or("terminator", "\n").replace("\\n", "\n");
    let terminator = options.check("terminator", ruby_regex(&literal_pattern(&terminator)))?;
    let common = Common::new(options, builder, &["_split_type_failure"]);
    Some(control_step(move |run, next| {
        let mut parts = Vec::new();
        let unsplit = match run.record.read(field) {
            Some(value) if run.record.is_array(value) => {
                parts = run.record.items(value);
                None
            }
            Some(value) if !value.is_json => {
                cut(&terminator, run.record.text(value), usize::MAX, &mut run.scratch.spans, |piece| {
                    parts.push(value.part(piece));
                    check_size(parts.len(), 0)
                })?;
                (parts.len() == 1).then_some(Status::Skipped)
            }
            _ => Some(Status::Failed),
        };
        if let Some(status) = unsplit {
            return Ok(common.finish(run, status)? && next.run(run)?);
        }
        for part in parts {
            if part.len() > 0 && !run.record.is_json(part, "null") {
                run.attempt()?;
                run.on_copy(|run| {
                    run.record.write(target, part);
                    Ok(common.finish(run, Status::Succeeded)? && next.run(run)?)
                })?;
            }
        }
        Ok(true)
    }))
}
