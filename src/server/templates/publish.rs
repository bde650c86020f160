//! Publishing properties to a znode that another program reads.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::merge::{Merged, Properties};
use crate::{
    catalog::{Applied, CatalogError, Change, DefinitionId, render::diff_text},
    config::{Problem, Section, check_name, shorten},
    runtime::Node,
    store::{Entry, Op, StoreError},
};

/// The masked copy of each published znode, which the next preview is compared with.
const COPIES: &str = "/hotseat/publications";

/// The trees that the store's format covers, and ZooKeeper's own.
const OWN_TREES: [&str; 4] = ["hotseat", "ha", "board", "zookeeper"];

const LONGEST_PATH: usize = 500;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct TemplateSettings {
    /// The znodes below which templates may publish.
    publish_under: Option<Vec<String>>,
    /// Who may read a new published znode besides the nodes, each as ZooKeeper's `scheme:id`.
    #[serde(default)]
    readers: Vec<String>,
}

impl Section for TemplateSettings {
    const KEY: &'static str = "templates";

    fn check(&self) -> Result<(), Problem> {
        let is_id = |reader: &String| reader.split_once(':').is_some_and(|(a, b)| !a.is_empty() && !b.is_empty());
        if !self.readers.iter().all(is_id) {
            return Err(Problem::new("readers", "write each like ip:10.0.0.0/8, sasl:flume or world:anyone"));
        }
        let checked = self.publish_under.iter().flatten().try_for_each(|path| parts(path).map(drop));
        checked.map_err(|problem| problem.within("publishUnder"))
    }
}

#[derive(Serialize, Deserialize)]
struct MaskedCopy {
    masked: String,
}

/// Properties on their way to an allowed znode, and what they replace.
pub(super) struct Publication {
    id: DefinitionId,
    properties: Properties,
    present: Option<Entry>,
    copy: Option<Entry>,
}

impl Publication {
    pub(super) async fn prepare(node: &Node, properties: Properties) -> Result<Self, CatalogError> {
        let id = allowed_place(node, &properties.znode)?;
        if node.settings().is_embedded() {
            let cause =
                format!("no other program could read {id} in the embedded store; run the node with --zookeeper");
            return Err(Problem::new("", cause).into());
        }
        let is_anonymous =
            node.settings().node.zookeeper.as_ref().is_some_and(|zookeeper| !zookeeper.has_credentials());
        if is_anonymous && !readers(node).is_empty() {
            let cause = format!(
                "everyone could read {id}, not only `templates.readers`; set `zookeeper.sasl` or `zookeeper.digest`"
            );
            return Err(Problem::new("", cause).into());
        }
        node.store().sync().await?;
        let present = node.store().get(&id.to_string()).await?;
        if present.as_ref().is_some_and(|entry| entry.session.is_some()) {
            return Err(CatalogError::Conflict(format!("{id} is an ephemeral znode of another program")));
        }
        Ok(Self { copy: node.store().get(&copy_path(&id)).await?, id, properties, present })
    }

    pub(super) fn replaced_revision(&self) -> u64 {
        self.present.as_ref().map_or(0, |entry| entry.revision)
    }

    pub(super) fn preview(&self, node: &Node) -> Applied {
        let (id, masked) = (&self.id, &self.properties.masked);
        if self.is_published() {
            return Applied { unchanged: 1, ..Applied::default() };
        }
        let (shown, mut warnings) = (self.masked_present(), reader_warnings(node, id));
        match (&self.present, &shown) {
            (Some(present), None) if !present.data.is_empty() => warnings.push(format!(
                "{id} holds {} bytes that no template wrote; they are replaced, and not shown as they may hold secrets",
                present.data.len()
            )),
            (_, Some(shown)) if shown == masked => warnings.push(format!("only a secret in {id} changes")),
            _ => {}
        }
        let diff = diff_text(&shown.unwrap_or_default(), masked);
        Applied {
            changes: vec![Change { id: id.clone(), created: self.present.is_none(), diff }],
            unchanged: 0,
            warnings,
        }
    }

    /// Writes nothing if the text is there already, since a reader may restart at every write.
    pub(super) async fn write(self, node: &Node) -> Result<(), CatalogError> {
        if self.is_published() {
            return Ok(());
        }
        let put = |path: String, earlier: Option<&Entry>, data: &str| match earlier {
            Some(earlier) => Op::set(path, data).at_version(earlier.version),
            None => Op::create(path, data),
        };
        let copy = serde_json::json!(MaskedCopy { masked: self.properties.masked }).to_string();
        let steps = [
            put(self.id.to_string(), self.present.as_ref(), self.properties.text.expose()).readable_by(readers(node)),
            put(copy_path(&self.id), self.copy.as_ref(), &copy),
        ];
        // A reader's client looks at each ancestor too.
        let parents = self.id.directory.match_indices('/').skip(1).map(|(end, _)| &self.id.directory[..end]);
        for parent in parents.chain([&*self.id.directory]) {
            match node.store().transact(&[Op::create(parent, "").readable_by(readers(node))]).await {
                Err(error) if error.refusal().is_none() && node.store().get(parent).await?.is_none() => {
                    return Err(error.into());
                }
                _ => {}
            }
        }
        node.store().ensure(COPIES).await?;
        node.store().transact(&steps).await.map_err(|error| match error {
            StoreError::Refused { .. } => CatalogError::Conflict(format!("{} was changed by someone else", self.id)),
            other => other.into(),
        })?;
        tracing::info!(znode = %self.id, "published");
        Ok(())
    }

    fn is_published(&self) -> bool {
        self.present.as_ref().is_some_and(|entry| entry.data == self.properties.text.expose().as_bytes())
    }

    /// The copy is written in one transaction with the znode, so their revisions differ once anyone else writes.
    fn masked_present(&self) -> Option<String> {
        let copy = self.copy.as_ref().filter(|copy| copy.revision == self.replaced_revision())?;
        copy.json().ok().map(|MaskedCopy { masked }| masked)
    }
}

fn readers(node: &Node) -> Vec<String> {
    node.settings().get::<TemplateSettings>().map(|settings| settings.readers.clone()).unwrap_or_default()
}

fn copy_path(id: &DefinitionId) -> String {
    format!("{COPIES}/{}", id.to_string().trim_start_matches('/').replace('/', ":"))
}

/// What keeps a reader from finding the znode where it looks.
fn reader_warnings(node: &Node, id: &DefinitionId) -> Vec<String> {
    let Some(zookeeper) = &node.settings().node.zookeeper else { return Vec::new() };
    let chroot = zookeeper.connect.find('/').map(|start| zookeeper.connect[start..].trim_end_matches([' ', '/']));
    let chroot = chroot.filter(|chroot| !chroot.is_empty());
    let chroot =
        chroot.map(|chroot| format!("{id} is below this node's chroot; a reader without it must ask for {chroot}{id}"));
    let credentials = [("digest", &zookeeper.digest), ("SASL", &zookeeper.sasl)];
    let user = credentials.iter().find_map(|(kind, given)| Some(format!("{kind} user `{}`", given.as_ref()?.user)));
    let closed = user.filter(|_| readers(node).is_empty());
    let closed = closed.map(|user| format!("a new znode admits only the {user}; name its reader in templates.readers"));
    chroot.into_iter().chain(closed).collect()
}

fn allowed_place(node: &Node, znode: &str) -> Result<DefinitionId, Problem> {
    let (path, roots) = (parts(znode)?, roots(node));
    let is_below = |root: &String| parts(root).is_ok_and(|root| path.len() > root.len() && path.starts_with(&root));
    match path.split_last() {
        Some((name, parent)) if roots.iter().any(is_below) => {
            Ok(DefinitionId { directory: format!("/{}", parent.join("/")), name: (*name).to_owned() })
        }
        _ => {
            let allowed = if roots.is_empty() { "nowhere".to_owned() } else { format!("below {}", roots.join(", ")) };
            let fix = "add its parent to `templates.publishUnder` in the node's settings";
            Err(Problem::new("", format!("this node may not publish to {znode}, only {allowed}; {fix}")))
        }
    }
}

/// Without the setting, they are where the built-in templates publish by default.
fn roots(node: &Node) -> Vec<String> {
    let own = node.settings().get::<TemplateSettings>().and_then(|settings| settings.publish_under.clone());
    own.unwrap_or_else(|| {
        let built_in = super::BuiltInTemplates::of(node);
        let publishing = built_in.0.values().filter(|template| template.znode.is_some());
        let parent = |merged| match merged {
            Merged::Properties(Properties { znode, .. }) => Some(znode.rsplit_once('/')?.0.to_owned()),
            Merged::Definitions(_) => None,
        };
        publishing.filter_map(|template| parent(template.merge(template.samples()).ok()?)).collect()
    })
}

/// The parts of a path that is plain, and outside the trees that no setting opens.
fn parts(path: &str) -> Result<Vec<&str>, Problem> {
    let parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
    let is_plain =
        path.starts_with('/') && path.len() <= LONGEST_PATH && parts.iter().all(|part| check_name(part).is_ok());
    let cause = match parts.first() {
        Some(top) if OWN_TREES.contains(top) => format!("/{top} belongs to hotseat or to ZooKeeper"),
        Some(_) if is_plain => return Ok(parts),
        _ => format!("write up to {LONGEST_PATH} bytes like /agents/web1, with letters, digits, `.`, `_` and `-`"),
    };
    Err(Problem::new("", format!("`{}` is no place to publish: {cause}", shorten(path, 100))))
}
