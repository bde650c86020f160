//! Reads a pipeline from its file, or from the files of a directory.

use std::ops::Range;
use std::path::Path;

use super::input::APPLIED_OPTIONS;
use super::syntax;
use super::tree::{Pipeline, plugins};
use crate::workers::logs::parse::engine::{ConfigError, ConfigErrors};
use crate::workers::logs::parse::sources::Sources;

const MAX_BYTES: usize = 4 << 20;

/// What `sources` keeps of each file, to be stored, lacks the parts that do not run. They are where passwords are.
pub(super) fn load(name: &str, sources: &mut Sources) -> Result<Pipeline, ConfigErrors> {
    let error = |message: String| ConfigError { place: name.to_owned(), message };
    let mut files = sources.read_named(name).map_err(|cause| error(cause.to_string()))?;
    // A directory of pipelines often holds their patterns too.
    let is_other = |file: &String| {
        let is_part = Path::new(file).parent() == Some(Path::new(name)) && file.to_lowercase().ends_with(".conf");
        file != name && !is_part
    };
    files.extract_if(.., |file, _| is_other(file)).for_each(|(file, _)| _ = sources.used.remove(&file));
    if files.values().map(String::len).sum::<usize>() > MAX_BYTES {
        return Err(error(format!("it is over the limit of {} MiB", MAX_BYTES >> 20)).into());
    }
    let is_blank = !files.values().any(|text| syntax::has_content(text));
    let (mut pipeline, mut errors) = (Pipeline::default(), ConfigErrors::default());
    for (file, text) in files {
        let earlier_inputs = pipeline.inputs.len();
        let Ok(mut unused) = syntax::read(&file, &text, &mut pipeline).map_err(|error| errors.report(error)) else {
            continue;
        };
        let options = plugins(&pipeline.inputs[earlier_inputs..]).into_iter().flat_map(|(input, _)| &input.attributes);
        unused.extend(
            options.filter(|option| !APPLIED_OPTIONS.contains(&option.name.as_str())).map(|option| option.span.clone()),
        );
        sources.used.insert(file, without(&text, unused));
    }
    if is_blank {
        errors.report(error("it has no `input`, `filter` or `output` block".into()));
    }
    errors.or(pipeline)
}

/// The line breaks of what is left out stay, so that every other line keeps its number.
fn without(text: &str, mut spans: Vec<Range<usize>>) -> String {
    spans.sort_by_key(|span| span.start);
    let (mut kept, mut copied) = (String::new(), 0);
    for span in spans {
        kept.push_str(&text[copied..span.start]);
        kept.extend(text[span.clone()].matches('\n'));
        copied = span.end;
    }
    kept + &text[copied..]
}
