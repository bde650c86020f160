//! A template's parameters as command-line flags.

use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Command, error::ContextKind, value_parser};
use serde_json::Value;

use super::{
    Template, Values,
    parameter::{Parameter, Type, flag_name},
};
use crate::config::{Error, read_text};

/// The command's own flags that take a value, and are needed to find the template.
pub(super) const LOCATING: [&str; 4] = ["node", "data-dir", "ca", "definitions"];

/// The flags that no parameter can have.
pub(super) const RESERVED: [&str; 6] = [LOCATING[0], LOCATING[1], LOCATING[2], LOCATING[3], "dry-run", "help"];

/// A parameter's flag and, if it is long or secret, the one that reads it from a file.
pub(super) fn of(parameter: &Parameter) -> impl Iterator<Item = String> {
    let flag = flag_name(&parameter.name);
    let from_file = matches!(parameter.kind, Type::Multiline | Type::Secret).then(|| format!("{flag}-file"));
    std::iter::once(flag).chain(from_file)
}

/// Adds the parameters to `command`, which is named by all the words that lead to them.
pub(super) fn add(command: Command, template: &Template) -> Command {
    let shown = template.parameters.iter().filter(|parameter| parameter.is_required() || parameter.example.is_some());
    // One flag a line, because the help is wrapped, and a wrapped command could not be copied.
    let example: String = shown.flat_map(example).map(|flag| format!(" \\\n    {flag}")).collect();
    let example = format!("Example:\n  {}{example}", command.get_name());
    let arguments = template.parameters.iter().flat_map(arguments).map(|argument| argument.help_heading("Parameters"));
    command.about(template.description.clone()).after_help(example).args(arguments)
}

/// Parses `words`. `None` means that the help was asked for, and has been printed.
pub(super) fn parse(command: Command, words: &[String]) -> Result<Option<ArgMatches>, Error> {
    let error = match command.no_binary_name(true).try_get_matches_from(words) {
        Ok(matches) => return Ok(Some(matches)),
        Err(error) => error,
    };
    if !error.use_stderr() {
        return crate::extension::cli::print(error).map(|()| None);
    }
    // A stray word may be half of a secret, so only a flag is quoted.
    let is_stray = error.kind() == clap::error::ErrorKind::UnknownArgument
        && error.get(ContextKind::InvalidArg).is_some_and(|word| !word.to_string().starts_with("--"));
    if is_stray {
        return Err(Error::usage("a word follows no flag; quote a value that has spaces, and see --help"));
    }
    Err(Error::usage(error.to_string().trim_start_matches("error: ").trim_end()))
}

/// The values that the flags give, all as text.
pub(super) fn values(template: &Template, matches: &ArgMatches) -> Result<Values, Error> {
    let mut values = Values::new();
    for parameter in &template.parameters {
        let flag = flag_name(&parameter.name);
        let file = of(parameter).nth(1).and_then(|from_file| matches.get_one::<PathBuf>(&from_file));
        let value = match (file, parameter.kind) {
            (Some(path), _) => Some(read_value(parameter, path)?),
            (None, Type::List) => matches.get_many::<String>(&flag).map(|items| items.cloned().collect()),
            (None, _) => matches.get_one::<String>(&flag).map(|text| text.as_str().into()),
        };
        values.extend(value.map(|value| (parameter.name.clone(), value)));
    }
    Ok(values)
}

fn read_value(parameter: &Parameter, path: &Path) -> Result<Value, Error> {
    let unreadable = |error| Error::usage(format!("--{}-file: cannot read it: {error}", flag_name(&parameter.name)));
    let text = read_text(path).map_err(unreadable)?;
    Ok(if parameter.kind == Type::Secret { text.trim_end_matches('\n').into() } else { text.into() })
}

fn arguments(parameter: &Parameter) -> Vec<Arg> {
    let flag = flag_name(&parameter.name);
    let argument = Arg::new(flag.clone()).long(flag.clone()).help(help(parameter));
    let argument = match parameter.kind {
        Type::Boolean => argument.value_name("true|false").num_args(0..=1).default_missing_value("true"),
        Type::List => argument.value_name("TEXT").action(ArgAction::Append).allow_hyphen_values(true),
        Type::Integer => argument.value_name("NUMBER").allow_negative_numbers(true),
        Type::Name => argument.value_name("NAME"),
        Type::Text | Type::Multiline | Type::Secret => argument.value_name("TEXT").allow_hyphen_values(true),
    };
    let from_file = of(parameter).nth(1).map(|from_file| {
        let argument = Arg::new(from_file.clone()).long(from_file).value_name("FILE").conflicts_with(flag.clone());
        argument.value_parser(value_parser!(PathBuf)).help(format!("Reads --{flag} from a file"))
    });
    std::iter::once(argument).chain(from_file).collect()
}

fn help(parameter: &Parameter) -> String {
    let notes = [
        parameter.is_required().then(|| "[required]".to_owned()),
        (parameter.kind == Type::List).then(|| "[can be repeated]".to_owned()),
        (!parameter.choices.is_empty()).then(|| format!("[one of: {}]", parameter.choices.join(", "))),
        parameter.default.as_ref().map(|default| format!("[default: {}]", words(default).join(", "))),
    ];
    let description = parameter.description.trim_end_matches('.').to_owned();
    std::iter::once(description).chain(notes.into_iter().flatten()).collect::<Vec<_>>().join(" ").trim().to_owned()
}

fn example(parameter: &Parameter) -> Vec<String> {
    let flag = flag_name(&parameter.name);
    if parameter.kind == Type::Secret {
        return vec![format!("--{flag}-file {flag}.txt")];
    }
    let quote = |word: &String| {
        let is_plain = word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-/:".contains(&byte));
        if is_plain { word.clone() } else { format!("'{}'", word.replace('\'', r"'\''")) }
    };
    words(&parameter.sample()).iter().map(|word| format!("--{flag} {}", quote(word))).collect()
}

fn words(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(words).collect(),
        Value::String(text) => vec![text.clone()],
        other => vec![other.to_string()],
    }
}
