//! Commands that take URIs apart, as `java.net.URI` does: a relative one is valid, and nothing is normalised.

use std::borrow::Cow;

use encoding_rs::UTF_8;
use percent_encoding::percent_decode_str;

use super::{Builder, Built, Params};
use crate::workers::logs::parse::charset::charset;
use crate::workers::logs::parse::engine::step;
use crate::workers::logs::parse::record::{Name, Record};

const COMPONENTS: [&str; 9] =
    ["scheme", "authority", "path", "query", "fragment", "host", "port", "schemeSpecificPart", "userInfo"];

#[derive(Default)]
struct Uri<'a> {
    scheme: Option<&'a str>,
    specific: &'a str,
    authority: Option<&'a str>,
    user: Option<&'a str>,
    host: Option<&'a str>,
    port: Option<u32>,
    path: Option<&'a str>,
    query: Option<&'a str>,
    fragment: Option<&'a str>,
}

fn split(text: &str, separator: char) -> (&str, Option<&str>) {
    text.split_once(separator).map_or((text, None), |(before, after)| (before, Some(after)))
}

impl<'a> Uri<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let is_escape =
            |after: &str| after.get(..2).is_some_and(|hex| hex.bytes().all(|digit| digit.is_ascii_hexdigit()));
        let is_illegal = |c: char| c.is_whitespace() || c.is_control() || "\"<>\\^`{|}".contains(c);
        if text.contains(is_illegal) || !text.split('%').skip(1).all(is_escape) {
            return None;
        }
        let (rest, fragment) = split(text, '#');
        let (scheme, specific) = match rest.split_once(':') {
            Some((scheme, specific)) if !scheme.contains(['/', '?']) => (Some(scheme), specific),
            _ => (None, rest),
        };
        let mut uri = Self { scheme, specific, fragment, ..Self::default() };
        if scheme.is_some() && !specific.starts_with('/') {
            return Some(uri);
        }
        let (mut path, query) = split(specific, '?');
        if let Some(after) = path.strip_prefix("//") {
            let authority;
            (authority, path) = after.split_at(after.find('/').unwrap_or(after.len()));
            uri.set_authority(authority);
        }
        Some(Self { path: Some(path), query, ..uri })
    }

    fn set_authority(&mut self, authority: &'a str) {
        let (user, server) =
            authority.rsplit_once('@').map_or((None, authority), |(user, server)| (Some(user), server));
        let (host, port) = server.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).unwrap_or((server, ""));
        let present = |text: &'a str| Some(text).filter(|text| !text.is_empty());
        (self.authority, self.user, self.host, self.port) =
            (present(authority), user, present(host), port.parse().ok());
    }

    fn add(&self, component: &str, field: Name, record: &mut Record) {
        let text = match component {
            "port" => return record.add_json(field, itoa::Buffer::new().format(self.port.map_or(-1, i64::from))),
            "scheme" => self.scheme,
            "authority" => self.authority,
            "path" => self.path,
            "query" => self.query,
            "fragment" => self.fragment,
            "host" => self.host,
            "userInfo" => self.user,
            _ => Some(self.specific),
        };
        if let Some(text) = text {
            record.add_text(field, &percent_decode_str(text).decode_utf8_lossy());
        }
    }
}

/// A command that calls `extract` for each valid URI in its input field.
fn each_uri(params: Params, input: Name, extract: impl Fn(&Uri, &mut Record) + Send + Sync + 'static) -> Built {
    let strict = params.flag("failOnInvalidURI", false)?;
    Ok(step(move |run| {
        run.each_value(input, |run, value| {
            run.record.text(value).clone_into(&mut run.scratch.text);
            Ok(Uri::parse(&run.scratch.text).map(|uri| extract(&uri, run.record)).is_some() || !strict)
        })
    }))
}

pub(super) fn extract_components(params: Params, builder: &mut Builder) -> Built {
    let (input, prefix) = (builder.name(params.text("inputField")?), params.text_or("outputFieldPrefix", "")?);
    let fields = COMPONENTS.map(|component| (component, builder.output(&format!("{prefix}{component}"))));
    each_uri(params, input, move |uri, record| {
        fields.iter().for_each(|(component, field)| uri.add(component, *field, record))
    })
}

pub(super) fn extract_component(params: Params, builder: &mut Builder) -> Built {
    let (input, output) = (builder.name(params.text("inputField")?), builder.output(params.text("outputField")?));
    let component = params.text("component").and_then(|_| params.choice("component", &COMPONENTS))?;
    each_uri(params, input, move |uri, record| uri.add(component, output, record))
}

pub(super) fn extract_query_parameters(params: Params, builder: &mut Builder) -> Built {
    let (input, output) = (builder.name(params.text("inputField")?), builder.output(params.text("outputField")?));
    let (wanted, most) = (params.text("parameter")?.to_owned(), params.number("maxParameters", usize::MAX)?);
    let charset =
        params.optional("charset")?.map_or(Ok(UTF_8), charset).map_err(|error| params.error("charset", error))?;
    let decode = move |text: &'_ str| -> String {
        let spaced = text.replace('+', " ");
        charset.decode_without_bom_handling(&Cow::from(percent_decode_str(&spaced))).0.into_owned()
    };
    each_uri(params, input, move |uri, record| {
        let pairs = uri.query.unwrap_or_default().split(['&', ';']).map(|pair| split(pair, '='));
        let is_wanted = |key: &str| if key.contains(['%', '+']) { decode(key) == wanted } else { key == wanted };
        for (_, value) in pairs.filter(|(key, _)| is_wanted(key)).take(most) {
            record.add_text(output, &decode(value.unwrap_or_default()));
        }
    })
}
