//! The `geoip` filter.

use std::net::IpAddr;

use maxminddb::PathElement::{self, IndexFromEnd, Key};
use serde_json::Value as Json;

use super::FieldType::{Double, Ip, Keyword, Long};
use super::{Action, Builder, FieldType, Options, Status, filter};
use crate::workers::logs::parse::logstash::geoip_databases::is_asn;

/// What `fields` calls a field, its legacy name, its name in the Elastic Common Schema if it has one, its type, and
/// where a database keeps it. The address itself is kept nowhere.
type Field = (&'static str, &'static str, &'static str, FieldType, &'static [PathElement<'static>]);

const ADDRESS: Field = ("ip", "ip", "ip", Ip, &[]);
const COUNTRY_CODE: &[PathElement] = &[Key("country"), Key("iso_code")];
const LATITUDE: &[PathElement] = &[Key("location"), Key("latitude")];
const LONGITUDE: &[PathElement] = &[Key("location"), Key("longitude")];

const PLACE: &[Field] = &[
    ADDRESS,
    ("city_name", "city_name", "[geo][city_name]", Keyword, &[Key("city"), Key("names"), Key("en")]),
    ("continent_code", "continent_code", "[geo][continent_code]", Keyword, &[Key("continent"), Key("code")]),
    (
        "continent_name",
        "continent_name",
        "[geo][continent_name]",
        Keyword,
        &[Key("continent"), Key("names"), Key("en")],
    ),
    ("country_code2", "country_code2", "[geo][country_iso_code]", Keyword, COUNTRY_CODE),
    ("country_code3", "country_code3", "", Keyword, COUNTRY_CODE),
    ("country_name", "country_name", "[geo][country_name]", Keyword, &[Key("country"), Key("names"), Key("en")]),
    ("dma_code", "dma_code", "[mmdb][dma_code]", Long, &[Key("location"), Key("metro_code")]),
    ("latitude", "latitude", "", Double, LATITUDE),
    ("longitude", "longitude", "", Double, LONGITUDE),
    ("location", "[location][lat]", "[geo][location][lat]", Double, LATITUDE),
    ("location", "[location][lon]", "[geo][location][lon]", Double, LONGITUDE),
    ("postal_code", "postal_code", "[geo][postal_code]", Keyword, &[Key("postal"), Key("code")]),
    (
        "region_code",
        "region_code",
        "[geo][region_code]",
        Keyword,
        &[Key("subdivisions"), IndexFromEnd(0), Key("iso_code")],
    ),
    (
        "region_name",
        "region_name",
        "[geo][region_name]",
        Keyword,
        &[Key("subdivisions"), IndexFromEnd(0), Key("names"), Key("en")],
    ),
    ("timezone", "timezone", "[geo][timezone]", Keyword, &[Key("location"), Key("time_zone")]),
];

const NETWORK: &[Field] = &[
    ADDRESS,
    ("autonomous_system_number", "asn", "[as][number]", Long, &[Key("autonomous_system_number")]),
    (
        "autonomous_system_organization",
        "as_org",
        "[as][organization][name]",
        Keyword,
        &[Key("autonomous_system_organization")],
    ),
    ("isp", "isp", "[mmdb][isp]", Keyword, &[Key("isp")]),
    ("organization", "organization", "[mmdb][organization]", Keyword, &[Key("organization")]),
];

pub(super) fn geoip(options: &Options, builder: &mut Builder) -> Option<Action> {
    let file = options.optional("database");
    let file_name = file.map(|path| path.rsplit(['/', '\\']).next().unwrap_or(path));
    let wants_asn = file_name.map_or(options.choice("default_database_type", &["City", "ASN"]) == "ASN", is_asn);
    let database = options.check("database", builder.geoip.find(file_name, wants_asn))?;
    if database.is_none() {
        let kind = if wants_asn { "ASN" } else { "City" };
        let advice = "name one in the node's `geoip.databases` setting, or with `parse --geoip`";
        builder.warn(options, format!("geoip has no MaxMind {kind} database here, so every lookup fails; {advice}"));
    }
    let (source_text, is_ecs) = (options.required("source")?, options.is_ecs());
    let default =
        if is_ecs { source_text.strip_suffix("[ip]").filter(|outer| !outer.is_empty()) } else { Some("geoip") };
    let target = options.optional("target").or(default).ok_or("it is required, unless `source` ends in `[ip]`");
    let (source, target) = (builder.field(source_text), builder.name(None, options.check("target", target)?));
    let wanted: Vec<_> = options.texts("fields").iter().map(|name| name.to_lowercase()).collect();
    for unknown in wanted.iter().filter(|name| !PLACE.iter().chain(NETWORK).any(|field| field.0 == *name)) {
        options.refuse("fields", format!("there is no field `{unknown}`"));
    }
    let of_networks = database.as_ref().map_or(wants_asn, |database| is_asn(&database.metadata().database_type));
    let mut fields = Vec::new();
    for &(choice, legacy, ecs, field_type, path) in if of_networks { NETWORK } else { PLACE } {
        let is_wanted =
            if wanted.is_empty() { choice != "continent_name" } else { wanted.iter().any(|name| name == choice) };
        let name = if is_ecs { ecs } else { legacy };
        if is_wanted && !name.is_empty() {
            fields.push((builder.output(Some(target), name, field_type), path));
        }
    }
    filter(options, builder, &["_geoip_lookup_failure"], move |run| {
        let record = &mut *run.record;
        let address = record.read_first(source).and_then(|value| record.text(value).trim().parse::<IpAddr>().ok());
        let found =
            address.and_then(|address| Some((address, database.as_ref()?.lookup(address.to_canonical()).ok()?)));
        let Some((address, found)) = found.filter(|(_, found)| found.has_data()) else { return Ok(Status::Failed) };
        for (field, path) in &fields {
            let value =
                if path.is_empty() { Ok(Some(address.to_string().into())) } else { found.decode_path::<Json>(path) };
            let Ok(value) = value else { return Ok(Status::Failed) };
            if let Some(value) = value.map(|value| record.keep_json(&value)) {
                record.write(*field, value);
            }
        }
        Ok(Status::Succeeded)
    })
}
