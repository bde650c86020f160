use super::*;
use crate::workers::logs::log_type::FieldType::*;
use crate::workers::logs::search::operations::{StatsReply, StatsRequest};

contract!(
    groups_are_counted_and_measured_exactly,
    the_top_groups_keep_all_of_their_time_buckets,
    numbers_are_measured_however_they_are_stored,
    percentiles_and_distinct_counts_are_within_two_percent,
);

/// `request` is a query string, with its values unescaped.
async fn stats(bench: &Bench, mappings: &[&Mapping], request: &str) -> StatsReply {
    let pairs = request.split('&').filter_map(|pair| pair.split_once('='));
    let pairs =
        pairs.map(|(key, value)| (key.to_owned(), if key == "top" { value.parse().unwrap() } else { json!(value) }));
    let parsed: StatsRequest = serde_json::from_value(Value::Object(pairs.collect())).unwrap();
    operations::stats(bench.index(mappings), "*", &parsed).await.unwrap_or_else(|error| panic!("{request}: {error}"))
}

async fn expect(bench: &Bench, mappings: &[&Mapping], cases: &[(&str, Value)]) {
    for (request, wanted) in cases {
        let rows = stats(bench, mappings, request).await.rows;
        assert_eq!(json!(Vec::from_iter(rows.iter().map(|row| Vec::from_iter(row.values())))), *wanted, "{request}");
    }
}

async fn groups_are_counted_and_measured_exactly(bench: Bench) {
    let web = mapping(
        "Web",
        &[("verb", Keyword), ("code", Long), ("took", Double), ("ok", Boolean), ("agent", Text), ("ip", Ip)],
    );
    expect(&bench, &[&web], &[("show=count,sum(code)", json!([[0, null]])), ("by=verb", json!([]))]).await;
    let events = [
        json!({"verb": "GET", "code": 200, "took": 0.5, "ok": true, "agent": "curl 8", "ip": "10.0.0.1"}),
        json!({"verb": "GET", "code": 404, "took": 2.0, "agent": "curl 8", "@timestamp": "2026-03-01T13:30:00Z"}),
        json!({"verb": ["GET", "PUT", "PUT"], "code": 200, "ok": false}),
        json!({"code": 200, "took": -1.25, "@timestamp": "2026-03-02T00:00:00.250Z"}),
    ];
    bench.write(&web, batch(events)).await;
    bench.write(&numbers(), numbered([7])).await;
    bench.holds(&web, 4).await;
    bench.holds(&numbers(), 1).await;
    #[rustfmt::skip]
    expect(&bench, &[&web, &numbers()], &[
        ("", json!([[5]])),
        ("by=@logType", json!([["Web", 4], ["numbers", 1]])),
        ("q=@logType:Web&by=verb", json!([["GET", 3], [null, 1], ["PUT", 1]])),
        ("q=code:*&by=code,ok&top=2", json!([[200, null, 1], [200, false, 1]])),
        ("q=agent:curl&by=agent,ip,took", json!([["curl 8", null, 2, 1], ["curl 8", "10.0.0.1", 0.5, 1]])),
        ("show=sum(code),avg(code),min(took),max(took),sum(took),distinct(verb)", json!([[1004, 251, -1.25, 2, 1.25, 2]])),
        ("q=code:*&by=code&show=max(took),count", json!([[404, 2, 1], [200, 0.5, 3]])),
        ("show=min(@timestamp),max(@timestamp)", json!([["2026-03-01T12:00:00Z", "2026-03-02T00:00:00.250Z"]])),
        ("every=1h&until=2026-03-02&top=1", json!([["2026-03-01T12:00:00Z", 3], ["2026-03-01T13:00:00Z", 1]])),
    ]).await;
}

async fn the_top_groups_keep_all_of_their_time_buckets(bench: Bench) {
    let event = |(n, hour)| json!({"n": n, "@timestamp": format!("2026-03-01T{hour}:10:00Z")});
    bench.write(&numbers(), batch([(1, 10), (1, 11), (1, 12), (2, 11), (2, 11), (3, 12)].map(event))).await;
    bench.holds(&numbers(), 6).await;
    let row = |hour, n, count| json!([format!("2026-03-01T{hour}:00:00Z"), n, count]);
    let wanted = json!([row(10, 1, 1), row(11, 2, 2), row(11, 1, 1), row(12, 1, 1)]);
    expect(&bench, &[&numbers()], &[("every=1h&by=n&top=2", wanted)]).await;
}

async fn numbers_are_measured_however_they_are_stored(bench: Bench) {
    let app = |fields: &[_]| Mapping { open: true, ..mapping("app", fields) };
    let mut later = Batch::default();
    push(&mut later, id(8), json!({"took": "9"}));
    push(&mut later, id(9), json!({"took": "slow"}));
    bench.write(&app(&[]), batch([9.0, 200.5, 1500.0].map(|took| json!({"@extra": {"took": took}})))).await;
    bench.write(&app(&[("took", Keyword)]), later).await;
    bench.holds(&app(&[]), 5).await;
    for now in [app(&[]), app(&[("took", Long)])] {
        let cases = [
            ("show=sum(took),max(took),distinct(took)", json!([[1718.5, 1500, 4]])),
            ("by=took&top=1", json!([[9, 2]])),
        ];
        expect(&bench, &[&now], &cases).await;
        assert_eq!(
            stats(&bench, &[&now], "show=avg(took)").await.warnings,
            ["left out values of `took` that are not numbers: 1"]
        );
    }
    bench.write(&numbers(), batch([json!({"n": i64::MAX}), json!({"n": 1})])).await;
    bench.holds(&numbers(), 2).await;
    assert!(stats(&bench, &[&numbers()], "show=sum(n)").await.warnings[0].contains("rounded"));
}

async fn percentiles_and_distinct_counts_are_within_two_percent(bench: Bench) {
    let mut values = Vec::from_iter((1..=12_000u64).map(|n| n * n % 1_000_003));
    bench.write(&numbers(), batch(values.iter().map(|n| json!({"n": n})))).await;
    bench.holds(&numbers(), 12_000).await;
    values.sort_unstable();
    let row = &stats(&bench, &[&numbers()], "show=p50(n),p99.9(n),p100(n),distinct(n)").await.rows[0];
    for (found, exact) in row.values().zip([values[5999], values[11_987], values[11_999], 12_000]) {
        assert!((found.as_f64().unwrap() / exact as f64 - 1.0).abs() <= 0.02, "{row:?}: not {exact}");
    }
}
