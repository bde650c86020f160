//! From values to what would change, and on to the store.

use std::collections::BTreeSet;

use serde_json::json;

use super::{Template, Values, merge::Merged, publish::Publication};
use crate::{
    catalog::{Applied, Bundle, CatalogError},
    config::Problem,
    runtime::Node,
};

/// A merged and checked result. Carrying it out fails if what it replaces has changed since it was made.
pub(crate) struct PreparedResult {
    preview: Applied,
    /// Of what it replaces.
    revisions: Vec<u64>,
    write: PendingWrite,
}

enum PendingWrite {
    Store(Bundle),
    Publish(Box<Publication>),
}

impl PreparedResult {
    pub(crate) async fn new(node: &Node, template: &Template, values: Values) -> Result<Self, CatalogError> {
        match merge(template, values.clone()).await? {
            Merged::Definitions(document) => {
                let bundle = node.catalog().definition_types().parse(document)?;
                let warnings = stale_definition_warnings(node, template, &values, &bundle).await;
                let mut plan = Self::storing(node, bundle).await?;
                plan.preview.warnings.extend(warnings);
                Ok(plan)
            }
            Merged::Properties(properties) => {
                let publication = Publication::prepare(node, properties).await?;
                let (preview, revisions) = (publication.preview(node), vec![publication.replaced_revision()]);
                Ok(Self { preview, revisions, write: PendingWrite::Publish(Box::new(publication)) })
            }
        }
    }

    /// What would change. It holds no secret.
    pub(crate) fn preview(&self) -> &Applied {
        &self.preview
    }

    /// The same for two plans that show the same changes to the same versions. No secret goes into it.
    pub(crate) fn fingerprint(&self) -> String {
        let seen = json!([self.preview.changes, self.revisions]).to_string();
        format!("{:032x}", xxhash_rust::xxh3::xxh3_128(seen.as_bytes()))
    }

    pub(crate) async fn carry_out(self, node: &Node) -> Result<Applied, CatalogError> {
        match self.write {
            PendingWrite::Store(bundle) => node.catalog().apply(bundle).await,
            PendingWrite::Publish(publication) => publication.write(node).await.map(|()| self.preview),
        }
    }

    async fn storing(node: &Node, mut bundle: Bundle) -> Result<Self, CatalogError> {
        let ids = bundle.iter().map(|(id, _)| id.clone()).filter(|id| crate::config::check_name(id.name()).is_ok());
        let mut revisions = Vec::new();
        node.store().sync().await?;
        for id in ids.collect::<Vec<_>>() {
            let revision = node.store().get(&id.path()).await?.map_or(0, |entry| entry.revision);
            bundle = bundle.expecting(id, revision);
            revisions.push(revision);
        }
        Ok(Self {
            preview: node.catalog().preview(bundle.clone()).await?,
            revisions,
            write: PendingWrite::Store(bundle),
        })
    }
}

/// A warning for each stored definition that the template makes with one of its options set otherwise, but not now.
async fn stale_definition_warnings(node: &Node, template: &Template, values: &Values, made: &Bundle) -> Vec<String> {
    let mut stored = BTreeSet::new();
    for other_values in template.variations(values) {
        // A variation that does not merge was never stored.
        let Ok(Merged::Definitions(document)) = merge(template, other_values).await else { continue };
        let other = node.catalog().definition_types().parse(document).unwrap_or_default();
        let ids = other.iter().map(|(id, _)| id);
        stored.extend(ids.filter(|id| made.get(id).is_none() && node.catalog().copy_of(id).is_some()).cloned());
    }
    let warning =
        |id| format!("{id} is no longer part of this result, but stays as it is; remove it if it is not wanted");
    stored.into_iter().map(warning).collect()
}

/// Merges away from the API's threads.
pub(super) async fn merge(template: &Template, values: Values) -> Result<Merged, CatalogError> {
    let template = template.clone();
    let merged = tokio::task::spawn_blocking(move || template.merge(values)).await;
    merged.map_err(|panic| Problem::new("body", format!("the merge itself failed: {panic}")))?
}
