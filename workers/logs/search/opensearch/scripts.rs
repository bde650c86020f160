//! Painless scripts that read a field from an event's source, for what an index holds with another type or not at all.
//!
//! They cast as the embedded index does. They are slow, so they run only on the events that need them.

use serde_json::{Value, json};

use crate::workers::logs::search::words::UNSPACED;

const VALUES: &str = "
    void walk(def value, String path, List out) {
        if (value instanceof List) {
            for (def item : value) { walk(item, path, out); }
        } else if (value instanceof Map) {
            for (def member : value.entrySet()) {
                String key = member.getKey();
                if (path == key) { walk(member.getValue(), '', out); }
                else if (path.startsWith(key + '.')) { walk(member.getValue(), path.substring(key.length() + 1), out); }
            }
        } else if (value != null && path == '') {
            out.add(value);
        }
    }
    List valuesOf(def source, String field) {
        List out = new ArrayList();
        for (String path : [field, '@extra.' + field, '@unindexed.' + field, '@unindexed.@extra.' + field]) {
            walk(source, path, out);
        }
        return out;
    }
    def cast(def value, String type) {
        String text = value.toString();
        if (value instanceof Double && value == Math.rint(value) && Math.abs(value) < 1e16) {
            text = Long.toString((long) value);
        }
        if (type == 'text' || type == 'any') { return text; }
        if (type == 'boolean') { return text.toLowerCase(); }
        try {
            if (type == 'date') { return ZonedDateTime.parse(text).toInstant().toEpochMilli(); }
            text = text.trim();
            if (type == 'ipv4') {
                String[] octets = text.replace('::ffff:', '').splitOnToken('.');
                long address = 0;
                for (String octet : octets) {
                    int number = Integer.parseInt(octet);
                    if (number < 0 || number > 255) { return null; }
                    address = address * 256 + number;
                }
                return octets.length == 4 ? address : null;
            }
            if (text == '' || '0123456789.'.indexOf(text.substring(text.length() - 1)) < 0) { return null; }
            if (text.length() < 19 && !text.contains('.') && !text.toLowerCase().contains('e')) {
                return Long.parseLong(text);
            }
            return value instanceof Long ? value : Double.parseDouble(text);
        } catch (Exception unfit) {
            return null;
        }
    }";

const TEST: &str = "
    boolean fits(String text, List parts) {
        String first = parts[0];
        if (parts.size() == 1) { return text == first; }
        String last = parts[parts.size() - 1];
        int at = first.length();
        for (int part = 1; part < parts.size() - 1 && at >= 0; part++) {
            at = text.indexOf(parts[part], at);
            if (at >= 0) { at += parts[part].length(); }
        }
        return text.startsWith(first) && text.endsWith(last) && at >= 0 && at <= text.length() - last.length();
    }
    List wordsOf(String text, List unspaced) {
        List words = new ArrayList();
        int start = 0;
        for (int at = 0; at <= text.length(); at++) {
            int c = at < text.length() ? (int) text.charAt(at) : 32;
            boolean alone = false;
            if (c > 127) { for (def range : unspaced) { alone = alone || (range[0] <= c && c <= range[1]); } }
            if (alone || !(Character.isAlphabetic(c) || Character.isDigit(c))) {
                if (at > start) { words.add(text.substring(start, at).toLowerCase()); }
                if (alone) { words.add(text.substring(at, at + 1)); }
                start = at + 1;
            }
        }
        return words;
    }
    int compare(def one, def other) {
        return one instanceof String ? one.compareTo(other) : (one < other ? -1 : (one > other ? 1 : 0));
    }
    for (def stored : valuesOf(params['_source'], params.field)) {
        def value = cast(stored, params.type);
        if (value == null) { continue; }
        if (params.phrase != null) {
            if (Collections.indexOfSubList(wordsOf(value, params.unspaced), params.phrase) >= 0) { return 1; }
        } else if (params.word != null) {
            for (String word : wordsOf(value, params.unspaced)) { if (fits(word, params.word)) { return 1; } }
        } else if (params.whole != null) {
            if (fits(value, params.whole)) { return 1; }
        } else if ((params.gt == null || compare(value, params.gt) > 0)
            && (params.gte == null || compare(value, params.gte) >= 0)
            && (params.lt == null || compare(value, params.lt) < 0)
            && (params.lte == null || compare(value, params.lte) <= 0)) {
            return 1;
        }
    }
    return 0;";

const LIST: &str = "
    List list = new ArrayList();
    for (def stored : valuesOf(params['_source'], params.field)) {
        def value = cast(stored, params.type);
        if (value != null && !(params.type == 'text' && list.contains(value))) { list.add(value); }
    }
    return list;";

/// Those of the `candidates` with a value of `field` that, cast to `cast`, passes `test`: an object with `phrase`,
/// `word`, `whole`, or the bounds of a range.
pub(super) fn filter(candidates: Value, field: &str, cast: &str, mut test: Value) -> Value {
    (test["field"], test["type"]) = (field.into(), cast.into());
    test["unspaced"] = json!(UNSPACED.map(|(first, last)| [first as u32, last as u32]));
    // Only a scoring script may read the source.
    json!({"script_score": {"query": candidates, "min_score": 1, "script": {"source": format!("{VALUES}{TEST}"), "params": test}}})
}

/// The values of `field`, cast to `cast`, for an aggregation.
pub(super) fn values(field: &str, cast: &str) -> Value {
    json!({"source": format!("{VALUES}{LIST}"), "params": {"field": field, "type": cast}})
}

/// The name of an event's index, without its day.
pub(super) fn index_stem() -> Value {
    json!({"source": "String index = doc['_index'].value; return index.substring(0, index.lastIndexOf('@') + 1);"})
}
