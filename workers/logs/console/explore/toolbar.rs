//! The form that chooses what is shown.

use maud::{Markup, html};

use super::complete;
use super::view::{PATH, View};

const PRESETS: [(&str, &str); 6] =
    [("15 min", "15m"), ("1 h", "1h"), ("6 h", "6h"), ("24 h", "24h"), ("7 days", "7d"), ("All time", "")];

pub(super) fn toolbar(view: &View, names: &[String]) -> Markup {
    let text = |name: &str, label: &str, value: &str, sample: &str| {
        html! { input.short name=(name) value=(value) aria-label=(label) placeholder=(sample) autocomplete="off" spellcheck="false"; }
    };
    let labelled = |name: &str, label: &str, value: &str, sample: &str| {
        html! {
            label.inline {
                (label)
                input.short name=(name) value=(value) placeholder=(sample) list={ (name) "-values" } autocomplete="off" spellcheck="false";
            }
        }
    };
    let unlisted = view.log_types.iter().filter(|name| !names.contains(name));
    html! {
        form #search.stack role="search" action=(PATH) {
            .toolbar {
                details.menu {
                    summary.button aria-label={ "Log types: " (view.types()) } { (view.log_types.join(", ")) }
                    .card {
                        @for name in unlisted.chain(names) {
                            .check {
                                input type="checkbox" name="logType" value=(name) aria-label={ "Include " (name) } checked[view.log_types.contains(name)] data-submit;
                                a href=(view.with(|view| view.log_types = vec![name.clone()])) title="Only this log type" { (name) }
                            }
                        }
                    }
                }
                input.grow.query type="search" name="q" value=(view.query) aria-label="Query" spellcheck="false" list="q-values"
                    autocomplete="off" placeholder="words, \"a phrase\", field:value, field:>=500";
                (text("since", "Since", &view.since, "Since, as 15m"))
                (text("until", "Until", &view.until, "Until now"))
                button.primary { "Search" }
            }
            .toolbar {
                (labelled("show", "Show", &view.show, "count"))
                (labelled("split", "Split by", &view.split, "a field"))
                (labelled("by", "Group by", &view.by.join(","), "fields"))
                select name="order" aria-label="Order" data-submit {
                    option value="newest" { "Newest first" }
                    option value="oldest" selected[view.oldest_first] { "Oldest first" }
                }
                select name="zone" aria-label="Time zone" data-submit data-zones {
                    option value="" { "UTC" }
                    @if !view.zone.is_empty() { option selected { (view.zone) } }
                }
                label.check { input type="checkbox" name="live" checked[view.live] data-submit; "Live" }
                .presets.grow {
                    @for (label, period) in PRESETS {
                        @let is_current = view.since == period && view.until.is_empty();
                        a href=(view.with(|view| (view.since, view.until) = (period.to_owned(), String::new())))
                            aria-current=[is_current.then_some("true")] { (label) }
                    }
                }
            }
            input type="hidden" name="columns" value=(view.columns.join(","));
            input type="hidden" name="open" value=(view.open.join(","));
            #completions hidden data-inquiry=(complete::PATH) data-form="search" {}
        }
    }
}
