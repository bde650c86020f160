//! `hotseat apply`, `check`, `export`, `history` and `rollback`.

use std::{
    collections::BTreeMap,
    io::{IsTerminal, stdin},
    path::PathBuf,
};

use clap::Parser;
use serde_json::{Value, json};

use crate::{
    catalog::{
        Applied, DefinitionId, Version,
        render::{diff, to_toml},
    },
    config::{Error, Problem},
    extension::{
        Registry,
        cli::{Cli, Client, Connection, print, print_json, printable},
    },
};

pub(super) fn register(registry: &mut Registry) {
    registry.command(apply).command(check).command(export).command(history).command(rollback);
}

/// Check a definitions file, and store it if all of it is valid
#[derive(Parser)]
#[command(name = "apply", after_help = "Example:\n  hotseat apply shop.toml --dry-run")]
struct Apply {
    /// A TOML or JSON file. Definitions that it does not mention are left as they are, except with --prune
    file: PathBuf,
    /// Show what would change, and store nothing
    #[arg(long)]
    dry_run: bool,
    /// Also remove every definition that the file does not mention. It lists them and asks first
    #[arg(long)]
    prune: bool,
    /// With --prune: do not ask
    #[arg(long, requires = "prune")]
    yes: bool,
    #[command(flatten)]
    connection: Connection,
}

async fn apply(Apply { file, dry_run, prune, yes, connection }: Apply, cli: Cli) -> Result<(), Error> {
    let document = cli.registry.definition_types.render(&cli.read_bundle(&file)?);
    let client = connection.client()?;
    let send =
        async |dry_run| client.post(&["apply"]).query(&[("dryRun", dry_run)]).json(&document).send::<Applied>().await;
    let in_file = |error: Error| {
        let text = error.to_string();
        let about_a_definition = |line: &str| {
            cli.registry.definition_types.iter().any(|definition_type| line.starts_with(&definition_type.table))
        };
        let locate =
            |line: &str| if about_a_definition(line) { format!("{}: {line}", file.display()) } else { line.to_owned() };
        if error.is_usage() { Error::usage(text.lines().map(locate).collect::<Vec<_>>().join("\n")) } else { error }
    };
    let others: Vec<DefinitionId> =
        if prune { client.post(&["others"]).json(&document).send().await? } else { Vec::new() };
    let listing: String = others.iter().map(|id| printable(&format!("would remove {id}")) + "\n").collect();
    if !(others.is_empty() || dry_run || yes) {
        send(true).await.map_err(in_file)?;
        print(&listing)?;
        confirm_removal(others.len())?;
    }
    print_applied(&send(dry_run).await.map_err(in_file)?, dry_run)?;
    if dry_run { print(listing) } else { remove_all(&client, others).await }
}

fn confirm_removal(count: usize) -> Result<(), Error> {
    if !stdin().is_terminal() {
        return Err(Error::usage(
            "nothing was changed; add --yes to remove these, and the checkpoints of the tasks among them",
        ));
    }
    eprint!("Remove these {count}, and the checkpoints of the tasks among them? [y/N] ");
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    if matches!(answer.trim(), "y" | "Y" | "yes") { Ok(()) } else { Err(Error::failed("nothing was changed")) }
}

/// One definition may use another, so those that are refused are tried again for as long as others can be removed.
async fn remove_all(client: &Client, mut left: Vec<DefinitionId>) -> Result<(), Error> {
    while !left.is_empty() {
        let (count, mut errors) = (left.len(), Vec::new());
        for id in std::mem::take(&mut left) {
            match client.delete(&id.to_string().split('/').collect::<Vec<_>>()).send::<()>().await {
                Ok(()) => print(printable(&format!("removed {id}")) + "\n")?,
                Err(error) => {
                    errors.push(error.to_string());
                    left.push(id);
                }
            }
        }
        if left.len() == count {
            return Err(Error::failed(errors.join("\n")));
        }
    }
    Ok(())
}

/// Prints what an apply did or, with the differences, what a dry run would do.
pub(crate) fn print_applied(applied: &Applied, dry_run: bool) -> Result<(), Error> {
    applied.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    let mut text = String::new();
    for change in &applied.changes {
        text += &match (dry_run, change.created) {
            (true, true) => format!("would create {}\n{}\n", change.id, change.diff),
            (true, false) => format!("would change {}\n{}\n", change.id, change.diff),
            (false, true) => format!("created {}\n", change.id),
            (false, false) => format!("changed {}\n", change.id),
        };
    }
    let verb = if dry_run { "to store" } else { "stored" };
    print(format_args!("{text}{} {verb}, {} unchanged\n", applied.changes.len(), applied.unchanged))
}

/// Check a definitions file, a morphline or a Logstash pipeline, with no node
#[derive(Parser)]
#[command(name = "check", after_help = "Example:\n  hotseat check shop.toml")]
struct Check {
    /// A file whose name ends in .toml or .json is taken for definitions
    file: PathBuf,
}

async fn check(Check { file }: Check, cli: Cli) -> Result<(), Error> {
    let registry = &cli.registry;
    let is_definitions =
        file.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml") || end.eq_ignore_ascii_case("json"));
    if let Some(check) = registry.checker.as_ref().filter(|_| !is_definitions) {
        return print(check(&file)? + "\n");
    }
    let bundle = cli.read_bundle(&file)?;
    let warnings =
        registry.definition_types.check(&bundle, None, &BTreeMap::new()).map_err(|error| error.in_file(&file))?;
    warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    let count = bundle.iter().count();
    print(format_args!("{}: {count} valid definition{}\n", file.display(), if count == 1 { "" } else { "s" }))
}

/// Print every definition, as a file that `apply` accepts
#[derive(Parser)]
#[command(name = "export", after_help = "Example:\n  hotseat export > backup.toml")]
struct Export {
    /// Print JSON rather than TOML
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

async fn export(Export { json, connection }: Export, cli: Cli) -> Result<(), Error> {
    let document: Value = connection.client()?.get(&["export"]).send().await?;
    if json { print_json(&document) } else { print(to_toml(&document)) }?;
    // A node may know kinds that this program does not. Those cannot be judged here.
    let bundle = cli.registry.definition_types.parse(document).unwrap_or_default();
    match bundle.iter().find(|(_, table)| !table.is_object()) {
        Some((id, _)) => {
            Err(Error::failed(format!("{id} is not a JSON table, so `apply` will refuse this file; mend or remove it")))
        }
        None => Ok(()),
    }
}

/// Show a definition's last versions, what each changed, and who stored it
#[derive(Parser)]
#[command(name = "history", after_help = "Example:\n  hotseat history tasks/etl/shop")]
struct History {
    /// Such as tasks/etl/shop or log-types/shop
    #[arg(value_parser = parse_id)]
    definition: DefinitionId,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

async fn history(History { definition, json, connection }: History, _: Cli) -> Result<(), Error> {
    let id = definition.to_string();
    let path: Vec<_> = std::iter::once("history").chain(id.split('/')).collect();
    let versions: Vec<Version> = connection.client()?.get(&path).send().await?;
    if json {
        return print_json(&versions);
    }
    for (index, version) in versions.iter().enumerate() {
        let changes = diff(versions.get(index + 1).map(|earlier| &earlier.definition), &version.definition);
        let by = version.by.as_ref().map(|by| format!(", by {}", printable(by))).unwrap_or_default();
        print(format_args!("revision {}, {:.0}{by}\n{changes}\n", version.revision, version.written_at))?;
    }
    Ok(())
}

/// Store an earlier version of a definition again
#[derive(Parser)]
#[command(name = "rollback", after_help = "Example:\n  hotseat rollback log-types/shop 42")]
struct Rollback {
    /// Such as tasks/etl/shop or log-types/shop
    #[arg(value_parser = parse_id)]
    definition: DefinitionId,
    /// A revision that `history` lists
    revision: u64,
    #[command(flatten)]
    connection: Connection,
}

async fn rollback(Rollback { definition, revision, connection }: Rollback, _: Cli) -> Result<(), Error> {
    let request = json!({ "id": definition, "revision": revision });
    print_applied(&connection.client()?.post(&["rollback"]).json(&request).send().await?, false)
}

fn parse_id(text: &str) -> Result<DefinitionId, Problem> {
    text.to_owned().try_into()
}
