//! Makes the paths in a task's table absolute.

use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use crate::workers::logs::files::Glob;

/// Reads the relative paths in `table` as relative to `directory`. Values of the wrong type are left for validation.
pub(crate) fn localize(table: &mut Value, directory: &Path) {
    let literal = glob::Pattern::escape(&directory.to_string_lossy());
    for (pointer, names_stay) in [("/from/files", false), ("/from/exclude", true)] {
        for glob in table.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten() {
            if !names_stay || glob.as_str().is_some_and(|glob| glob.contains('/')) {
                make_absolute(glob, Path::new(&literal));
            }
        }
    }
    if let Some(file) = table.pointer_mut("/to/file") {
        make_absolute(file, directory);
    }
}

/// One glob, read as relative to `directory`.
pub(super) fn absolute_glob(glob: &str, directory: &Path) -> String {
    let mut glob = Value::from(glob);
    make_absolute(&mut glob, Path::new(&glob::Pattern::escape(&directory.to_string_lossy())));
    glob.as_str().unwrap_or_default().to_owned()
}

/// The valid globs in a table's `from.files`.
pub(super) fn globs(table: &Value) -> impl Iterator<Item = Glob> {
    table["from"]["files"].as_array().into_iter().flatten().filter_map(|glob| Glob::new(glob.as_str()?).ok())
}

/// `..` is resolved by name alone, because the path may be meant for another machine.
fn make_absolute(value: &mut Value, directory: &Path) {
    let Some(path) = value.as_str().filter(|path| !path.is_empty()) else { return };
    let mut absolute = PathBuf::new();
    for part in directory.join(path).components() {
        match part {
            Component::ParentDir => _ = absolute.pop(),
            part => absolute.push(part),
        }
    }
    *value = absolute.to_string_lossy().into();
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn relative_paths_start_at_the_definitions_and_its_name_is_no_glob() {
        let mut table = json!({
            "from": {"files": ["*.log", "../up.log", "/var/log/a"], "exclude": ["*.gz", "./old/*"]},
            "to": {"file": "out.ndjson"},
        });
        localize(&mut table, Path::new("/srv/a[1]"));
        let expected = json!({
            "from": {"files": ["/srv/a[[]1[]]/*.log", "/srv/up.log", "/var/log/a"], "exclude": ["*.gz", "/srv/a[[]1[]]/old/*"]},
            "to": {"file": "/srv/a[1]/out.ndjson"},
        });
        assert_eq!(table, expected);
        assert_eq!(Glob::new("/srv/a[[]1[]]/*.log").unwrap().fixed_part(), Path::new("/srv/a[1]"));
    }
}
