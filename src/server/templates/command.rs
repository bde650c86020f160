//! `hotseat template`.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, Parser, Subcommand};
use serde_json::json;

use super::{
    BuiltInTemplates, Listed, Template, Templates, Values, flags, merge::Merged, parameter::flag_name, unknown,
};
use crate::{
    catalog::{CatalogError, DefinitionId, render::to_toml},
    config::{Error, Problem, schema},
    extension::cli::{Cli, Connection, Table, print, print_json},
    server::cli::print_applied,
};

/// Make definitions, or another program's configuration, from a template
#[derive(Parser)]
#[command(name = "template", after_help = "Examples:\n  hotseat template list\n  hotseat template apply NAME --help")]
pub(super) struct Arguments {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    source: TemplateSource,
}

#[derive(Subcommand)]
enum Verb {
    /// List the stored templates and the built-in ones
    #[command(after_help = "Example:\n  hotseat template list")]
    List {
        /// Print JSON, with each template's parameters and body
        #[arg(long)]
        json: bool,
    },
    /// Print a template as a definitions file, to start one of your own from
    #[command(after_help = "Example:\n  hotseat template show NAME > mine.toml")]
    Show { name: String },
    /// Print the merged result, with secrets masked. A built-in template needs no node
    #[command(after_help = "Examples:\n  hotseat template render NAME --help\n  \
                            hotseat template render my-template --definitions mine.toml --my-parameter 5s")]
    Render(TemplateArgs),
    /// Check the merged result, and store or publish it
    #[command(after_help = "Examples:\n  hotseat template apply NAME --help\n  \
                            hotseat template apply my-template --my-parameter 5s --dry-run")]
    Apply {
        #[command(flatten)]
        filling: TemplateArgs,
        /// Show what would change, and store nothing
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Args)]
struct TemplateArgs {
    /// A template's name, and then its parameters as flags, which `NAME --help` lists
    #[arg(required = true, trailing_var_arg = true, value_name = "NAME [FLAGS]")]
    words: Vec<String>,
}

/// Where templates are found.
#[derive(Args)]
#[group(skip)]
struct TemplateSource {
    /// Take templates from this definitions file rather than from a node
    #[arg(long, global = true, value_name = "FILE", help_heading = "Node")]
    definitions: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

/// A template and the values that its flags gave.
struct Filled {
    name: String,
    template: Template,
    values: Values,
    matches: ArgMatches,
}

pub(super) async fn run(Arguments { verb, mut source }: Arguments, cli: Cli) -> Result<(), Error> {
    match verb {
        Verb::List { json } => list(&source, json, &cli).await,
        Verb::Show { name } => print(to_toml(&json!({ "templates": { &name: source.find(&name, &cli).await? } }))),
        Verb::Render(filling) => filling.read("render", &mut source, &cli).await?.map_or(Ok(()), render),
        Verb::Apply { filling, dry_run } => match filling.read("apply", &mut source, &cli).await? {
            Some(filled) => apply(filled, dry_run, &source).await,
            None => Ok(()),
        },
    }
}

async fn list(source: &TemplateSource, json: bool, cli: &Cli) -> Result<(), Error> {
    // The built-in ones are worth listing even when no node answers.
    let (library, outcome) = match source.library(cli).await {
        Ok(library) => (library, Ok(())),
        Err(error) if json || error.is_usage() => return Err(error),
        Err(error) => {
            let partly = Error::failed(format!("stored templates are not listed: {error}"));
            (BuiltInTemplates::of_registry(&cli.registry).list(), Err(partly))
        }
    };
    if json {
        return print_json(&library);
    }
    let mut table = Table::new(["TEMPLATE", "ORIGIN", "MAKES"]);
    for Listed { name, built_in, description, .. } in library {
        let first_sentence = description.split(". ").next().unwrap_or_default().trim_end_matches('.');
        table.row([name, if built_in { "built in" } else { "yours" }.to_owned(), first_sentence.to_owned()]);
    }
    print(table).and(outcome)
}

fn render(filled: Filled) -> Result<(), Error> {
    match filled.merge()? {
        Merged::Definitions(document) => print(to_toml(&document)),
        Merged::Properties(properties) => print(properties.masked),
    }
}

async fn apply(filled: Filled, dry_run: bool, source: &TemplateSource) -> Result<(), Error> {
    if source.definitions.is_some() {
        return Err(Error::usage("--definitions does not go with apply; store the file with `hotseat apply` first"));
    }
    // The node merges again. This is for errors that name the flags.
    filled.merge()?;
    let (client, dry_run) = (source.connection.client()?, dry_run || filled.matches.get_flag("dry-run"));
    let call = client.post(&["templates", &filled.name, "apply"]).query(&[("dryRun", dry_run)]);
    print_applied(&call.json(&filled.values).send().await?, dry_run)
}

impl TemplateArgs {
    /// `None` if the flags asked for help.
    async fn read(self, verb: &str, source: &mut TemplateSource, cli: &Cli) -> Result<Option<Filled>, Error> {
        let Some((name, words)) = self.words.split_first() else { return Ok(None) };
        source.update(words)?;
        let template = source.find(name, cli).await?;
        template.check_parameters().map_err(|problem| Error::usage(problem.within(&format!("templates.{name}"))))?;
        let dry_run = Arg::new("dry-run").long("dry-run").action(ArgAction::SetTrue).hide(verb != "apply");
        let command = Command::new(format!("hotseat template {verb} {name}"));
        let command = flags::add(command.arg(dry_run.help("Show what would change, and store nothing")), &template);
        let own = TemplateSource::augment_args(Command::new("source"));
        // An id with a space is no parameter's.
        let own = own.get_arguments().map(|argument| argument.clone().id(format!("own {}", argument.get_id())));
        let Some(matches) = flags::parse(command.args(own), words)? else { return Ok(None) };
        Ok(Some(Filled { name: name.clone(), values: flags::values(&template, &matches)?, template, matches }))
    }
}

impl Filled {
    fn merge(&self) -> Result<Merged, Error> {
        let by_flag = |Problem { key, message }| match self.template.names().contains(&key.as_str()) {
            true => Problem::new(format!("--{}", flag_name(&key)), message),
            false => Problem::new(key, message).within(&format!("templates.{}", self.name)),
        };
        self.template.merge(self.values.clone()).map_err(|error| match error {
            CatalogError::Invalid(problems) => {
                Error::usage(CatalogError::Invalid(problems.into_iter().map(by_flag).collect()))
            }
            other => Error::failed(other),
        })
    }
}

impl TemplateSource {
    /// Takes this struct's own flags from among the parameters, which cannot be parsed until the template is found.
    fn update(&mut self, words: &[String]) -> Result<(), Error> {
        let is_own = |word: &str| word.strip_prefix("--").is_some_and(|flag| flags::LOCATING.contains(&flag));
        let picked = words.iter().enumerate().filter(|(index, word)| {
            is_own(word.split('=').next().unwrap_or_default())
                || words[..*index].last().is_some_and(|flag| is_own(flag))
        });
        let picked: Vec<String> = picked.map(|(_, word)| word.clone()).collect();
        // A variable must not override a flag that came before the template's name.
        let command = Self::augment_args_for_update(Command::new("hotseat template")).mut_args(|flag| flag.env(None));
        let Some(matches) = flags::parse(command, &picked)? else { return Ok(()) };
        self.update_from_arg_matches(&matches).map_err(Error::usage)
    }

    async fn library(&self, cli: &Cli) -> Result<Vec<Listed>, Error> {
        let Some(file) = &self.definitions else {
            return self.connection.client()?.get(&["template-library"]).send().await;
        };
        let bundle = cli.read_bundle(file)?;
        let in_file = bundle.iter().filter(|(id, _)| **id == DefinitionId::of::<Templates>(id.name()));
        let in_file = in_file.map(|(id, table)| Listed::new(id.name().to_owned(), false, schema::parse(table)));
        Ok(in_file.chain(BuiltInTemplates::of_registry(&cli.registry).list()).collect())
    }

    async fn find(&self, name: &str, cli: &Cli) -> Result<Template, Error> {
        if let Some(template) =
            BuiltInTemplates::of_registry(&cli.registry).0.get(name).filter(|_| self.definitions.is_none())
        {
            return Ok(template.clone());
        }
        let library = self.library(cli).await?;
        let listed = library.iter().find(|listed| listed.name == name);
        let listed = listed.ok_or_else(|| Error::usage(unknown(name, &library)))?;
        listed.template.clone().ok_or_else(|| Error::usage(format!("the template `{name}` is {}", listed.description)))
    }
}
