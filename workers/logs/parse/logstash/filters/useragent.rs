//! The `useragent` filter. The `woothee` crate reads the string, and its names are changed to those that Logstash gives.

use woothee::parser::Parser;
use woothee::woothee::VALUE_UNKNOWN;

use super::{Action, Builder, FieldType, Options, Status, filter};

const OTHER: &str = "Other";

/// Each field's legacy name, and its name in the Elastic Common Schema if it has one.
const FIELDS: [(&str, &str); 13] = [
    ("name", "name"),
    ("version", "version"),
    ("major", ""),
    ("minor", ""),
    ("patch", ""),
    ("os", ""),
    ("os_name", "[os][name]"),
    ("os_full", "[os][full]"),
    ("os_version", "[os][version]"),
    ("os_major", ""),
    ("os_minor", ""),
    ("os_patch", ""),
    ("device", "[device][name]"),
];

/// Browsers that `woothee` takes for the one that they are built on.
const DERIVED_BROWSERS: [&str; 6] = ["Chromium", "Iceweasel", "SeaMonkey", "Epiphany", "Opera Mini", "Konqueror"];

/// Systems to look for when `woothee` names none, or only their family.
const SYSTEMS: [&str; 6] = ["FreeBSD", "NetBSD", "OpenBSD", "Android", "Linux", "Windows"];

pub(super) fn useragent(options: &Options, builder: &mut Builder) -> Option<Action> {
    if options.has("regexes") {
        options.refuse("regexes", "hotseat has rules of its own for user agents; remove this option");
    }
    let (source, is_ecs) = (builder.field(options.required("source")?), options.is_ecs());
    let target = builder.target(options, "target").or_else(|| is_ecs.then(|| builder.name(None, "user_agent")));
    let replaces_source = target == Some(source);
    if replaces_source {
        builder.forget(source);
    }
    let fields = FIELDS.map(|(legacy, ecs)| {
        let name = if is_ecs { ecs.to_owned() } else { format!("{}{legacy}", options.text_or("prefix", "")) };
        (!name.is_empty()).then(|| builder.output(target, &name, FieldType::Keyword))
    });
    filter(options, builder, &[], move |run| {
        let record = &mut *run.record;
        let Some(agent) = record.read_first(source).filter(|agent| agent.len() > 0) else { return Ok(Status::Skipped) };
        let values = describe(record.text(agent).trim_matches('"'));
        if replaces_source {
            record.delete(source);
        }
        for (field, value) in fields.iter().zip(values).filter(|(_, value)| !value.is_empty()) {
            field.inspect(|field| record.write_text(*field, &value));
        }
        Ok(Status::Succeeded)
    })
}

/// The values of [`FIELDS`]. One that is not known is empty.
fn describe(agent: &str) -> [String; FIELDS.len()] {
    fn known(text: &str) -> &str {
        if text == VALUE_UNKNOWN { "" } else { text }
    }
    let found = Parser::new().parse(agent).unwrap_or_default();
    let (os_version, is_mobile) = (known(&found.os_version), found.category == "smartphone");
    let product = || {
        let named = agent.split_once("(compatible; ").map_or(agent, |(_, robot)| robot);
        let product = named.split([' ', ';', ')']).next().and_then(|product| product.split_once('/'));
        product.filter(|(name, _)| *name != "Mozilla" && !name.ends_with(':'))
    };
    let derived = DERIVED_BROWSERS.iter().find(|name| agent.contains(*name));
    let (name, version) = match (known(found.name), known(found.version)) {
        _ if let Some(name) = derived => (*name, version_after(agent, name)),
        ("Google Search App", version) => ("Google", version),
        ("Webview", version) => ("Mobile Safari UI/WKWebView", version),
        ("Internet Explorer", version) => ("IE", version),
        ("Safari", version) if found.os == "Android" => ("Android", version),
        ("Safari", version) if is_mobile => ("Mobile Safari", version),
        ("Chrome", version) if agent.contains("CriOS/") => ("Chrome Mobile iOS", version),
        ("Chrome", version) if is_mobile && agent.contains("Mobile") => ("Chrome Mobile", version),
        ("Firefox", version) if is_mobile => ("Firefox Mobile", version),
        ("SamsungBrowser", version) => ("Samsung Internet", version),
        ("" | "HTTP Library" | "misc crawler" | "RSSReader", _) => product().unwrap_or((OTHER, "")),
        (name, "") => (name, version_after(agent, name)),
        found => found,
    };
    let (os, os_version) = match known(found.os) {
        "" | "BSD" => (SYSTEMS.into_iter().find(|system| agent.contains(system)).unwrap_or(OTHER), ""),
        "Mac OSX" => ("Mac OS X", os_version),
        "iPhone" | "iPad" | "iPod" => ("iOS", os_version),
        "ChromeOS" => ("Chrome OS", os_version.rsplit(' ').next().unwrap_or_default()),
        "Linux" if agent.contains("Ubuntu") => ("Ubuntu", ""),
        "Windows Phone OS" => ("Windows Phone", os_version),
        "Windows UNKNOWN Ver" => ("Windows", ""),
        os => os.strip_prefix("Windows ").map_or((os, os_version), |version| ("Windows", version)),
    };
    let device = match found.os {
        _ if found.category == "crawler" => "Spider",
        "iPhone" | "iPad" | "iPod" => found.os,
        "Mac OSX" => "Mac",
        _ if is_mobile => "Generic Smartphone",
        _ => OTHER,
    };
    let os_full = format!("{os} {os_version}");
    let ([major, minor, patch], [os_major, os_minor, os_patch]) = (parts(version), parts(os_version));
    [name, version, major, minor, patch, os, os, os_full.trim_end(), os_version, os_major, os_minor, os_patch, device]
        .map(str::to_owned)
}

/// The `2.1` of `Googlebot/2.1`.
fn version_after<'a>(agent: &'a str, name: &str) -> &'a str {
    let after = agent.split_once(&format!("{name}/")).map_or("", |(_, after)| after);
    after.split(|letter: char| !letter.is_ascii_digit() && letter != '.').next().unwrap_or_default()
}

fn parts(version: &str) -> [&str; 3] {
    let mut parts = version.split('.');
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}
