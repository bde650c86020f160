//! Stores the definitions that a node is started with, without undoing what has been changed in the cluster since.

use std::{collections::BTreeMap, path::Path};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    catalog::{Bundle, CatalogError, DefinitionId, history::same_but_for_pause},
    config::{Error, read_text, replace_file},
    runtime::{Node, Source},
    store::PIPELINE,
};

/// What this node was last started with. It is kept in the data directory.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct LastStart {
    /// Tells this store from another, or from one that has been wiped.
    store: String,
    hashes: BTreeMap<DefinitionId, u64>,
}

pub(super) async fn apply(node: &Node) -> Result<(), Error> {
    let Some(source) = node.launch().to_apply.as_ref().filter(|_| !node.applied().is_empty()) else { return Ok(()) };
    let name = match source {
        Source::File(path) => path,
        Source::Program => Path::new("the node's own definitions"),
    };
    let path = node.settings().data_dir().join("applied");
    let hashes = node.applied().iter().map(|(id, table)| (id.clone(), xxh3_64(table.to_string().as_bytes())));
    let this = LastStart { store: node.store().identity().await?, hashes: hashes.collect() };
    let last = read_text(&path).ok().and_then(|text| serde_json::from_str::<LastStart>(&text).ok());
    let last = last.filter(|last| last.store == this.store).unwrap_or_default();

    let checks = node.applied().iter().map(|(id, table)| {
        let is_unedited = last.hashes.get(id).map(|hash| Some(hash) == this.hashes.get(id));
        unless_outdated(node, source, id, table, is_unedited)
    });
    let checks = stream::iter(checks.collect::<Vec<_>>()).buffered(PIPELINE);
    let current: Vec<_> = checks.try_collect().await.map_err(|error| error.in_file(name))?;
    let bundle = current.into_iter().flatten().fold(Bundle::default(), |bundle, (id, table)| bundle.with(id, table));
    let applied = node.catalog().apply(bundle).await.map_err(|error| error.in_file(name))?;
    applied.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    tracing::info!(changed = applied.changes.len(), unchanged = applied.unchanged, "applied {}", name.display());
    if this == last { Ok(()) } else { replace_file(&path, &serde_json::to_string(&this)?) }
}

/// `is_unedited` tells whether the node's last start had the same table. It is `None` if that start had none.
async fn unless_outdated(
    node: &Node,
    source: &Source,
    id: &DefinitionId,
    table: &Value,
    is_unedited: Option<bool>,
) -> Result<Option<(DefinitionId, Value)>, CatalogError> {
    let is_outdated = match (node.catalog().history(id).await, is_unedited) {
        (Err(error @ CatalogError::Store(_)), _) => return Err(error),
        (Err(_), unedited) => unedited == Some(true) && matches!(source, Source::File(_)),
        (Ok(versions), unedited) => match versions.iter().position(|old| same_but_for_pause(&old.definition, table)) {
            // Only a pause can differ, and a table that was stored before must not undo a later pause or resume.
            Some(0) if unedited == Some(true) && table.get("paused").is_some() => return Ok(None),
            Some(0) => false,
            age => unedited.unwrap_or(age.is_some()),
        },
    };
    if is_outdated {
        tracing::warn!("{id} has since been changed in the cluster, and stays so; `hotseat apply` would replace it");
    }
    Ok((!is_outdated).then(|| (id.clone(), table.clone())))
}
