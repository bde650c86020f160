//! Keeping new features out of the store while a node that would misread them is alive.

use crate::Cluster;

/// The [protocol](Cluster::PROTOCOL) that added delays, keys with a lifetime, retries on request, flows,
/// `concurrency`, `notify` and three routings.
pub(super) const QUEUES_AND_FLOWS: u32 = 1;

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum OlderNode {
    #[error("node `{0}` runs an older hotseat, which would drop this; upgrade or stop that node first")]
    Alive(String),
    #[error("this node has yet to learn whether another runs an older hotseat; try again")]
    NotKnown,
}

pub(super) fn require_protocol(cluster: &Cluster, protocol: u32) -> Result<(), OlderNode> {
    if protocol == 0 || cluster.all_support(protocol) {
        return Ok(());
    }
    let older = cluster.nodes().into_iter().find(|node| node.protocol < protocol);
    Err(older.map_or(OlderNode::NotKnown, |node| OlderNode::Alive(node.name)))
}

/// Whether the first release reads a cron expression, which it does unless that has one of Quartz's rarer forms.
pub(super) fn is_first_release_cron(cron: &str) -> bool {
    let is_known = |(place, field): (usize, &str)| {
        let steps_from_a_name = field
            .split(',')
            .filter_map(|part| part.split_once('/'))
            .any(|(start, _)| start.contains(char::is_alphabetic) || place == 6 && matches!(start, "*" | ""));
        let has_long_word =
            field.split(|letter: char| !letter.is_alphabetic()).any(|word| word.trim_end_matches('L').len() > 3);
        let has_rare_offset =
            field.contains("L-") && place == 3 && !field[2..].parse().is_ok_and(|days: u8| days <= 27);
        !(steps_from_a_name || has_long_word || has_rare_offset || place == 3 && field.contains('C'))
    };
    cron.is_ascii() && cron.to_uppercase().split_whitespace().enumerate().all(is_known)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_forms_that_the_first_release_refused_wait_for_an_upgrade() {
        let known = ["0 0/5 9-17 ? * mon-fri", "0 0 0 L-27 JUL-AUG ?", "0 0 0 ? * FRIL 2030/2", "0 0 0 LW * ?"];
        let rare = ["0 0 0 L-28 * ?", "0 0 0 l-3w * ?", "0 0 0 1,L-2 * ?", "0 0 0 ? * MON/2", "0 0 0 1 1 ? */4"];
        assert!(known.into_iter().all(is_first_release_cron) && !rare.into_iter().any(is_first_release_cron));
    }
}
