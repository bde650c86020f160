//! Decides the conditions of `if` and `else if`.

use std::cmp::Ordering;

use super::builder::Builder;
use super::options::fill_literal;
use super::template::ruby_regex;
use super::tree::{Comparison, Condition, Junction, Literal, Operand};
use crate::workers::logs::parse::engine::{Constant, Context, Outcome};
use crate::workers::logs::parse::record::{Name, Record, Value};
use crate::workers::logs::parse::regex::{Regex, Subject};

/// A compiled condition.
pub(super) enum Test {
    Chain(Box<Test>, Vec<(Junction, Test)>),
    Not(Box<Test>),
    Truthy(Term),
    Compare(Term, Comparison, Term),
    In(Term, Term),
    /// In a list that the file gives. Logstash compares these as text.
    InList(Term, Vec<Constant>),
    Matches(Term, Box<Regex>),
}

pub(super) enum Term {
    Field(Name),
    Constant(Constant),
}

impl Test {
    pub fn new(condition: &Condition, builder: &mut Builder) -> Result<Self, String> {
        Ok(match condition {
            Condition::Chain(first, rest) => {
                let first = Box::new(Self::new(first, builder)?);
                let rest = rest.iter().map(|(junction, next)| Ok((*junction, Self::new(next, builder)?)));
                Self::Chain(first, rest.collect::<Result<_, String>>()?)
            }
            Condition::Not(inner) => Self::Not(Box::new(Self::new(inner, builder)?)),
            Condition::Truthy(operand) => Self::Truthy(Term::new(operand, builder)?),
            Condition::Compare(left, comparison, right) => {
                Self::Compare(Term::new(left, builder)?, *comparison, Term::new(right, builder)?)
            }
            Condition::In(left, Operand::Constant(Literal::List(items))) => {
                let items = items.iter().map(|item| constant(item, builder)).collect::<Result<_, _>>()?;
                Self::InList(Term::new(left, builder)?, items)
            }
            Condition::In(left, right) => Self::In(Term::new(left, builder)?, Term::new(right, builder)?),
            Condition::Matches(operand, source) => {
                let source = constant(&Literal::Quoted(source.clone()), builder)?;
                let regex = ruby_regex(source.text()).map_err(|error| error.to_string())?;
                Self::Matches(Term::new(operand, builder)?, Box::new(regex))
            }
        })
    }

    pub fn holds(&self, run: &mut Context) -> Outcome {
        let record = &mut *run.record;
        record.check_room(0, 0)?;
        Ok(match self {
            Self::Chain(first, rest) => {
                let mut holds = first.holds(run)?;
                for (junction, next) in rest {
                    holds = match junction {
                        Junction::And => holds && next.holds(run)?,
                        Junction::Nand => !(holds && next.holds(run)?),
                        Junction::Or => holds || next.holds(run)?,
                        Junction::Xor => holds != next.holds(run)?,
                    };
                }
                holds
            }
            Self::Not(inner) => !inner.holds(run)?,
            Self::Truthy(Term::Field(field)) if record.has_fields_inside(*field) => true,
            Self::Truthy(term) => term.value(record).is_some_and(|value| !record.is_json(value, "false")),
            Self::Compare(left, comparison, right) => match (left.value(record), right.value(record)) {
                (Some(left), Some(right)) => compare(record, left, *comparison, right),
                (left, right) => *comparison == Comparison::Equal && left.is_none() && right.is_none(),
            },
            Self::In(part, whole) => match (part.value(record), whole.value(record)) {
                (Some(part), Some(whole)) if record.is_array(whole) => {
                    record.items(whole).into_iter().any(|item| is_equal(record, item, part))
                }
                (Some(part), Some(whole)) => {
                    !part.is_json && !whole.is_json && record.text(whole).contains(record.text(part))
                }
                _ => false,
            },
            Self::InList(term, items) => {
                term.value(record).is_some_and(|value| items.iter().any(|item| item.text() == record.text(value)))
            }
            Self::Matches(term, regex) => match term.value(record).filter(|value| !value.is_json) {
                Some(value) => regex.find(Subject::new(record.text(value)), &mut run.scratch.spans)?,
                None => false,
            },
        })
    }
}

fn constant(literal: &Literal, builder: &Builder) -> Result<Constant, String> {
    let mut literal = literal.clone();
    fill_literal(&mut literal, &builder.log_type.variables)?;
    Ok(literal.to_json().into())
}

impl Term {
    fn new(operand: &Operand, builder: &mut Builder) -> Result<Self, String> {
        Ok(match operand {
            Operand::Field(field) => Self::Field(builder.field(field)),
            Operand::Constant(literal) => Self::Constant(constant(literal, builder)?),
        })
    }

    #[inline]
    fn value(&self, record: &mut Record) -> Option<Value> {
        match self {
            Self::Field(field) => record.read(*field),
            Self::Constant(constant) => Some(constant.keep(record)),
        }
    }
}

fn compare(record: &Record, left: Value, comparison: Comparison, right: Value) -> bool {
    let order = || match left.is_json || right.is_json {
        // Logstash stops its pipeline at a string beside a number. Reading the string is what was meant.
        true => numeric_order(record.text(left), record.text(right)),
        false => Some(record.text(left).cmp(record.text(right))),
    };
    match comparison {
        Comparison::Equal => is_equal(record, left, right),
        Comparison::Less => order().is_some_and(Ordering::is_lt),
        Comparison::LessOrEqual => order().is_some_and(Ordering::is_le),
        Comparison::Greater => order().is_some_and(Ordering::is_gt),
        Comparison::GreaterOrEqual => order().is_some_and(Ordering::is_ge),
    }
}

/// The number 200 and the string "200" differ.
fn is_equal(record: &Record, left: Value, right: Value) -> bool {
    match (left.is_json, right.is_json) {
        (false, false) => record.text(left) == record.text(right),
        (true, true) => match numeric_order(record.text(left), record.text(right)) {
            Some(order) => order.is_eq(),
            None => record.to_json(left) == record.to_json(right),
        },
        _ => false,
    }
}

fn numeric_order(left: &str, right: &str) -> Option<Ordering> {
    if let (Ok(left), Ok(right)) = (left.parse::<i64>(), right.parse()) {
        return Some(left.cmp(&right));
    }
    let number = |text: &str| text.parse::<f64>().ok().filter(|number| number.is_finite());
    number(left)?.partial_cmp(&number(right)?)
}
