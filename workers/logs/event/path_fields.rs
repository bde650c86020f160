//! Fields that come from a file's path.

use std::sync::LazyLock;

use regex::Regex;

use super::AddedFields;

/// The two places where Kubernetes keeps a container's log: the file itself, and a link to it.
static KUBERNETES: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    [
        r"(?:^|/)pods/(?<namespace>[^/_]+)_(?<pod>[^/_]+)_[^/_]+/(?<container>[^/]+)/[^/]+$",
        r"(?:^|/)(?<pod>[^/_]+)_(?<namespace>[^/_]+)_(?<container>[^/_]+)-[0-9a-f]{64}\.log[^/]*$",
    ]
    .map(|pattern| Regex::new(pattern).expect("the patterns are valid"))
});

/// The named groups of the task's own `pattern`, and for a container's log, its namespace, pod and container.
pub(crate) fn path_fields(path: &str, pattern: Option<&Regex>, is_container: bool) -> AddedFields {
    let mut fields = AddedFields::new();
    for pattern in is_container.then(|| KUBERNETES.iter()).into_iter().flatten().chain(pattern) {
        let Some(found) = pattern.captures(path) else { continue };
        let names = pattern.capture_names().flatten();
        fields.extend(names.filter_map(|name| Some((name.to_owned(), found.name(name)?.as_str().to_owned()))));
    }
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_of_kubernetes_paths_name_the_container() {
        let link = format!("/var/log/containers/web-7d9_shop_side-car-{}.log", "0a".repeat(32));
        for path in [&link, "/var/log/pods/shop_web-7d9_0a1b-2c/side-car/0.log.20260305-100000.gz"] {
            let fields = serde_json::json!(path_fields(path, None, true));
            assert_eq!(fields, serde_json::json!({"namespace": "shop", "pod": "web-7d9", "container": "side-car"}));
            assert!(path_fields(path, None, false).is_empty());
        }
    }
}
