//! Filters for what network devices log: `cidr` and `syslog_pri`.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Action, Builder, FieldType, Options, Status, filter};

const FACILITIES: [&str; 24] = [
    "kernel",
    "user-level",
    "mail",
    "daemon",
    "security/authorization",
    "syslogd",
    "line printer",
    "network news",
    "uucp",
    "clock",
    "security/authorization",
    "ftp",
    "ntp",
    "log audit",
    "log alert",
    "clock",
    "local0",
    "local1",
    "local2",
    "local3",
    "local4",
    "local5",
    "local6",
    "local7",
];
const SEVERITIES: [&str; 8] =
    ["emergency", "alert", "critical", "error", "warning", "notice", "informational", "debug"];

/// RFC 3164 gives a message with no priority this one.
const DEFAULT_PRIORITY: i64 = 13;

pub(super) fn cidr(options: &Options, builder: &mut Builder) -> Option<Action> {
    let addresses = builder.templates(options, "address");
    let address_field = options.optional("address_field").map(|field| builder.field(field));
    let (mut varying, mut networks) = (builder.templates(options, "network"), Vec::new());
    let mut add = |key, text: &str| {
        networks.extend(
            options.check(key, network(text).ok_or_else(|| format!("`{text}` is not a network, such as 10.0.0.0/8"))),
        );
    };
    varying.retain(|template| template.fixed().map(|text| add("network", text)).is_none());
    if let Some(path) = options.optional("network_path") {
        let (text, separator) = (
            builder.read_file(options, "network_path", path)?,
            options.text_or("separator", "\n").replace("\\n", "\n"),
        );
        text.split(&separator)
            .map(str::trim)
            .filter(|text| !text.is_empty())
            .for_each(|text| add("network_path", text));
    }
    filter(options, builder, &[], move |run| {
        let record = &mut *run.record;
        let of_event: Vec<_> = varying.iter().filter_map(|template| network(&template.render(record))).collect();
        let contains = |text: &str| {
            let address = text.trim().parse().map(|address: IpAddr| address.to_canonical());
            address.is_ok_and(|address| networks.iter().chain(&of_event).any(|network| network.contains(&address)))
        };
        let held =
            address_field.and_then(|field| record.read(field)).map(|value| record.items(value)).unwrap_or_default();
        let found = held.iter().any(|value| contains(record.text(*value)))
            || addresses.iter().any(|address| contains(&address.render(record)));
        Ok(if found { Status::Succeeded } else { Status::Skipped })
    })
}

/// `10.0.0.0/8`, `10.0.0.0/255.0.0.0`, or one address.
fn network(text: &str) -> Option<IpNet> {
    let Some((address, mask)) = text.split_once('/') else { return text.parse::<IpAddr>().ok().map(IpNet::from) };
    text.parse().ok().or_else(|| IpNet::with_netmask(address.parse().ok()?, mask.parse().ok()?).ok())
}

pub(super) fn syslog_pri(options: &Options, builder: &mut Builder) -> Option<Action> {
    let (is_ecs, use_labels) = (options.is_ecs(), options.flag("use_labels", true));
    let source =
        options.text_or("syslog_pri_field_name", if is_ecs { "[log][syslog][priority]" } else { "syslog_pri" });
    let source = builder.field(source);
    let parts = [("facility", &FACILITIES[..]), ("severity", &SEVERITIES)].map(|(part, labels)| {
        let (code, label) = match is_ecs {
            true => (format!("[log][syslog][{part}][code]"), format!("[log][syslog][{part}][name]")),
            false => (format!("syslog_{part}_code"), format!("syslog_{part}")),
        };
        let label = use_labels.then(|| builder.output(None, &label, FieldType::Keyword));
        (builder.output(None, &code, FieldType::Long), label, options.texts_or(&format!("{part}_labels"), labels))
    });
    filter(options, builder, &["_syslogpriparsefailure"], move |run| {
        let (record, mut status) = (&mut *run.record, Status::Succeeded);
        let priority = record.read_first(source).map(|value| record.leading_integer(value));
        let Ok(priority) = priority.map_or(Ok(DEFAULT_PRIORITY), |value| record.text(value).parse()) else {
            return Ok(Status::Failed);
        };
        for ((code_field, label_field, labels), code) in parts.iter().zip([priority >> 3, priority & 7]) {
            let value = record.keep_integer(code);
            record.write(*code_field, value);
            match (label_field, usize::try_from(code).ok().and_then(|code| labels.get(code))) {
                (Some(field), Some(label)) => record.write_text(*field, label),
                (Some(_), None) => status = Status::Failed,
                (None, _) => {}
            }
        }
        Ok(status)
    })
}
