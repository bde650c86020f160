//! Gives standard names to levels and to syslog's numbers.

use std::borrow::Cow;

use crate::workers::logs::log_type::Translation;

const SEVERITIES: [&str; 8] = ["emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"];

#[rustfmt::skip]
const FACILITIES: [&str; 24] = [
    "kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv", "ftp", "ntp", "audit",
    "alert", "clock", "local0", "local1", "local2", "local3", "local4", "local5", "local6", "local7",
];

/// Abbreviations, and the names that `java.util.logging` has in each of its languages.
#[rustfmt::skip]
const LEVELS: [(&str, &[&str]); 11] = [
    ("FATAL", &["F", "FTL"]),
    ("ERROR", &["E", "ERR"]),
    ("DEBUG", &["D", "DBG"]),
    ("TRACE", &["V", "VRB", "TRC"]),
    ("SEVERE", &["SCHWERWIEGEND", "GRAVE", "ALLVARLIG", "重大", "심각", "严重", "嚴重"]),
    ("WARNING", &["W", "WRN", "WARNUNG", "ADVERTENCIA", "AVERTISSEMENT", "AVVERTENZA", "ADVERTÊNCIA", "VARNING", "警告", "경고"]),
    ("INFO", &["I", "INF", "INFORMATION", "INFORMACIÓN", "INFOS", "INFORMAZIONI", "INFORMAÇÕES", "情報", "정보", "信息", "資訊"]),
    ("CONFIG", &["KONFIGURATION", "CONFIGURAR", "CONFIGURAZIONE", "CONFIGURAÇÃO", "KONFIG", "構成", "구성", "配置", "組態"]),
    ("FINE", &["FEIN", "DETALLADO", "PRÉCIS", "BUONO", "DETALHADO", "FIN", "普通", "미세", "详细", "詳細"]),
    ("FINER", &["FEINER", "MUY DETALLADO", "PLUS PRÉCIS", "MIGLIORE", "MAIS DETALHADO", "FINARE", "보다 미세", "较详细", "較詳細"]),
    ("FINEST", &[
        "AM FEINSTEN", "MÁS DETALLADO", "LE PLUS PRÉCIS", "OTTIMALE", "O MAIS DETALHADO", "FINASTE", "最も詳細", "가장 미세",
        "非常详细", "最詳細",
    ]),
];

/// The standard name for `text`. Text that has none is kept.
pub(super) fn translate(translation: Translation, text: &str) -> Cow<'_, str> {
    let priority = || text.parse::<usize>().ok().filter(|priority| *priority < 8 * FACILITIES.len());
    match translation {
        Translation::Level => level(text),
        Translation::SyslogSeverity => priority().map_or(text, |priority| SEVERITIES[priority % 8]).into(),
        Translation::SyslogFacility => priority().map_or(text, |priority| FACILITIES[priority / 8]).into(),
    }
}

fn level(text: &str) -> Cow<'_, str> {
    if matches!(text, "INFO" | "DEBUG" | "WARN" | "ERROR") {
        return text.into();
    }
    let capitals = text.to_uppercase();
    let known = LEVELS.iter().find(|(_, others)| others.contains(&capitals.as_str()));
    known.map_or(capitals.into(), |(name, _)| (*name).into())
}
