//! Commands that steer a record, emit it or log it.

use super::{Builder, Built, Params};
use crate::workers::logs::parse::engine::{NO_STEP, Next, control_step, step};
use crate::workers::logs::parse::morphline::expression::Expression;
use crate::workers::logs::parse::record::check_size;
use crate::workers::logs::parse::reject::{Cause, Reject};

pub(super) fn drop_record(_: Params, _: &mut Builder) -> Built {
    Ok(control_step(|_, _| Ok(true)))
}

pub(super) fn head(params: Params, builder: &mut Builder) -> Built {
    let limit = match params.number("limit", -1_i64)? {
        -1 => return Ok(step(|_| Ok(true))),
        limit => u64::try_from(limit).map_err(|_| params.error("limit", "it must be -1 or more"))?,
    };
    let number = builder.program.next_number();
    builder.program.is_sequential = true;
    Ok(control_step(move |run, next| {
        let count = run.scratch.counts.entry(number).or_default();
        *count += 1;
        if *count > limit { Ok(true) } else { next.run(run) }
    }))
}

pub(super) fn sample(params: Params, builder: &mut Builder) -> Built {
    let share = params.text_or("probability", "1")?.parse().ok().filter(|share: &f64| *share >= 0.0);
    let share = share.ok_or_else(|| params.error("probability", "expected a number from 0 to 1"))?;
    let (number, seed) = (builder.program.next_number(), params.number("seed", 0_i64)?.cast_unsigned());
    Ok(control_step(move |run, next| if run.is_sampled(share, number, seed) { next.run(run) } else { Ok(true) }))
}

pub(super) fn load_solr(_: Params, builder: &mut Builder) -> Built {
    builder.program.emits_at_end = false;
    Ok(step(|run| Next::EMIT.run(run)))
}

pub(super) fn pipe(params: Params, builder: &mut Builder) -> Built {
    let steps = builder.steps(params.list("commands")?);
    Ok(control_step(move |run, next| next.after(&steps).run(run)))
}

pub(super) fn not(params: Params, builder: &mut Builder) -> Built {
    let Some([(name, setting)]) = params.setting.members() else {
        return Err(params.setting.error("`not` takes one command: `not { name { parameters } }`"));
    };
    let negated = [builder.command(name, setting)?];
    Ok(step(move |run| Ok(!Next::ACCEPT.after(&negated).run(run)?)))
}

pub(super) fn if_then_else(params: Params, builder: &mut Builder) -> Built {
    let conditions = builder.steps(params.list("conditions")?);
    let (then, otherwise) = (builder.steps(params.list("then")?), builder.steps(params.list("else")?));
    Ok(control_step(move |run, next| {
        let holds = Next::ACCEPT.after(&conditions).run(run)?;
        next.after(if holds { &then } else { &otherwise }).run(run)
    }))
}

/// A rule includes all that follows `tryRules`, so a failure there tries the next rule too.
pub(super) fn try_rules(params: Params, builder: &mut Builder) -> Built {
    let mut rules = Vec::new();
    for rule in params.list("rules")? {
        let commands = builder.params("a rule", rule, "commands")?.list("commands")?;
        rules.push(builder.steps(commands));
    }
    let (copy, catch) = (params.flag("copyRecords", true)?, params.flag("catchExceptions", false)?);
    let insist = params.flag("throwExceptionIfAllRulesFailed", true)?;
    let first_after = builder.program.next_number();
    Ok(control_step(move |run, next| {
        // If a rule fitted and a later command failed the record, that command is the one to name.
        let mut later = None;
        for rule in &rules {
            run.attempt()?;
            let rule = next.after(rule);
            match if copy { run.on_copy(|run| rule.run(run)) } else { rule.run(run) } {
                Ok(false) => {}
                Err(reject) if catch && !reject.is_undecided() => {}
                outcome => return outcome,
            }
            later = later.or(run.failed_step.filter(|step| (first_after..NO_STEP).contains(step)));
        }
        run.failed_step = later;
        match later {
            _ if !insist => Ok(false),
            None => Err(Reject::new(Cause::NoMatch, "no rule succeeded")),
            Some(_) => Err(Reject::new(Cause::CommandFailed, "it failed the record of a rule that fitted")),
        }
    }))
}

/// Whether a level is on, and what writes at it. `tracing` fixes the level of each call when it is compiled.
type Logger = (fn() -> bool, fn(&str));

pub(super) fn log(params: Params, builder: &mut Builder) -> Built {
    // Logging a field does not make it the morphline's input.
    let input = builder.input;
    let args: Vec<_> = params.list("args")?.iter().map(|arg| Expression::new(arg, builder)).collect();
    builder.input = input;
    let format = params.text("format")?.to_owned();
    macro_rules! at {
        ($level:ident) => {
            (|| tracing::enabled!(target: "morphline", tracing::Level::$level), |text| {
                tracing::event!(target: "morphline", tracing::Level::$level, "{text}")
            })
        };
    }
    let (enabled, write): Logger = match params.owner {
        "logTrace" => at!(TRACE),
        "logDebug" => at!(DEBUG),
        "logInfo" => at!(INFO),
        "logWarn" => at!(WARN),
        _ => at!(ERROR),
    };
    Ok(step(move |run| {
        if enabled() {
            let mut literals = format.splitn(args.len() + 1, "{}");
            let mut message = literals.next().unwrap_or_default().to_owned();
            for (arg, literal) in args.iter().zip(literals) {
                arg.evaluate(run.record, &mut run.scratch.values, &mut run.scratch.text)?;
                check_size(0, run.scratch.values.iter().map(|value| value.len()).sum::<usize>() + message.len())?;
                let values: Vec<_> = run.scratch.values.iter().map(|value| run.record.text(*value)).collect();
                message += &format!("[{}]{literal}", values.join(", "));
            }
            write(&message.replace('\n', "\\n"));
        }
        Ok(true)
    }))
}
