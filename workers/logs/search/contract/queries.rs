use super::*;
use crate::workers::logs::log_type::FieldType::*;
use crate::workers::logs::search::operations::{AroundRequest, FollowRequest};

contract!(
    a_query_finds_the_same_events,
    undeclared_fields_are_found_as_what_they_hold,
    words_are_found_beside_escapes_and_within_unspaced_scripts,
    declaring_retyping_and_removing_a_field_keep_its_history,
    a_very_long_value_is_kept_and_found,
    a_field_that_no_event_has_gets_a_suggestion,
    pages_of_several_log_types_hold_each_event_once_in_either_order,
    following_gives_each_arrival_once_however_old_it_is,
    the_lines_around_an_event_are_those_of_its_own_file,
    events_come_back_whole_and_newest_first,
    a_histogram_counts_in_round_buckets,
    an_answer_past_its_size_comes_in_pages,
);

/// Checks each query against the positions of the events that it must find.
async fn expect(bench: &Bench, mapping: &Mapping, cases: &[(&str, &[u64])]) {
    for &(query, wanted) in cases {
        let mut found = positions(&bench.find(mapping, query).await);
        found.sort_unstable();
        assert_eq!(found, wanted, "{query}");
    }
}

async fn a_query_finds_the_same_events(bench: Bench) {
    let fields = [
        ("verb", Keyword),
        ("response", Long),
        ("took", Double),
        ("ok", Boolean),
        ("client", Ip),
        ("seen", Date),
        ("note", Text),
        ("user.name", Keyword),
    ];
    let web = mapping("web", &fields);
    let events = [
        json!({"@raw": "GET /images/kibana.png HTTP/1.1", "verb": "GET", "response": 200, "took": 0.5, "ok": true,
            "client": "10.1.2.3", "user": {"name": "Ann Lee"}, "note": "Disk nearly full", "@host": "web1"}),
        json!({"@raw": "GET /a_b.html?x=Été", "verb": "GET", "response": 404, "took": -1.25, "ok": false,
            "client": "192.168.0.9", "user.name": "ann", "seen": "1969-12-31T23:59:59Z", "note": ["full", "disk"]}),
        json!({"@raw": "POST 订单失败 kibana", "verb": ["POST", "get"], "response": -3, "client": "2001:db8::1",
            "seen": "2026-01-05T10:00:00.250Z", "note": "", "@timestamp": "2026-03-01T23:59:59.999Z"}),
        json!({"@raw": "x".repeat(400), "verb": null, "response": i64::MAX, "@timestamp": "2026-03-02T00:00:00Z"}),
    ];
    assert_eq!(bench.write(&web, batch(events)).await, []);
    bench.holds(&web, 4).await;
    let deepest = format!("{}verb:GET{}", "zz OR * (".repeat(10), ")".repeat(10));
    #[rustfmt::skip]
    expect(&bench, &web, &[
        ("response:404 AND verb:GET", &[1]), ("verb:GET", &[0, 1]), ("verb:get", &[2]), ("verb:G*", &[0, 1]),
        ("response:404 OR verb:POST", &[1, 2]), ("NOT verb:GET", &[2, 3]), ("NOT NOT verb:GET", &[0, 1]),
        ("ok:true OR NOT (verb:GET OR verb:POST)", &[0, 3]), ("verb:*", &[0, 1, 2]), ("note:*", &[0, 1, 2]),
        ("*", &[0, 1, 2, 3]), ("verb:[H TO Z]", &[2]), ("ok:false", &[1]), ("@host:web1", &[0]),
        ("response:[200 TO 404}", &[0]), ("response:<0", &[2]), ("response:>404", &[3]), ("response:[9 TO 1]", &[]),
        ("response:9223372036854775807", &[3]), ("took:>=-1.25", &[0, 1]), ("took:0.5", &[0]), ("took:<0", &[1]),
        ("client:10.0.0.0/8", &[0]), ("client:192.168.0.9", &[1]), ("client:2001:db8::/32", &[2]),
        ("seen:<1970-01-01", &[1]), ("seen:2026-01-05", &[2]), ("seen:2026-01-05T10:00:00.25Z", &[2]),
        ("@timestamp:2026-03-01", &[0, 1, 2]), ("@timestamp:>2026-03-01", &[3]), ("@timestamp:<now-30000d", &[]),
        ("user.name:\"Ann Lee\"", &[0]), ("user.name:ann", &[1]),
        ("KIBANA", &[0, 2]), ("kib*", &[0, 2]), ("kib", &[]), ("/images/kibana.png", &[0]), ("\"kibana images\"", &[]),
        ("images/kib*", &[0]), ("b été", &[1]), ("失败", &[2]), ("败失", &[]), (&"x".repeat(400), &[3]), ("disk", &[]),
        ("note:disk", &[0, 1]), ("note:\"nearly full\"", &[0]), ("note:\"full disk\"", &[]), (&deepest, &[0, 1]),
        ("verb:*E*", &[0, 1]), ("verb:P*T", &[2]), ("verb:G?T*", &[]), ("*bana", &[0, 2]), ("k*a*a png", &[0]),
        ("note:*ear*", &[0]), ("response:4*", &[1]), ("client:10.*", &[0]), ("response:>403.5", &[1, 3]),
        ("response!=404", &[0, 2, 3]), ("!response:404 && response>=0", &[0, 3]), ("verb=POST || ok:true", &[0, 2]),
    ]).await;
}

async fn undeclared_fields_are_found_as_what_they_hold(bench: Bench) {
    let open = Mapping { open: true, ..numbers() };
    let events = [
        json!({"n": 1, "@extra": {"level": "warn", "http": {"status": 503}, "tags": ["a", "b"], "ms": 9,
            "from": "10.1.2.3", "items": [{"id": 1}, {"id": 20}]}}),
        json!({"n": 2, "@extra": {"level": 4, "http": "none", "retry": true, "gone": null, "sum": 19.25, "ms": 12.5, "from": "10.2.0.1"}}),
    ];
    let mut events = batch(events);
    events.json = String::from_utf8(events.json).unwrap().replace("19.25", "19.90").into();
    assert_eq!(bench.write(&open, events).await, []);
    bench.holds(&open, 2).await;
    #[rustfmt::skip]
    expect(&bench, &open, &[
        ("level:warn", &[0]), ("@extra.level:4", &[1]), ("level:wa*", &[0]), ("http.status:503", &[0]),
        ("tags:b", &[0]), ("retry:true", &[1]), ("tags:*", &[0]), ("gone:*", &[]), ("level:503", &[]),
        ("sum:19.90", &[1]), ("ms:>10", &[1]), ("ms:[9 TO 12.5}", &[0]), ("http.status:>=400", &[0]), ("level:>3", &[1]),
        ("from:10.1.0.0/16", &[0]), ("level:*ar*", &[0]), ("items.id:20", &[0]), ("items.id:>5", &[0]),
    ]).await;
    let found = bench.find(&open, "n:1").await;
    let extra = json!({"level": "warn", "http": {"status": 503}, "tags": ["a", "b"], "ms": 9, "from": "10.1.2.3", "items": [{"id": 1}, {"id": 20}]});
    assert_eq!(found[0]["@extra"], extra);
}

async fn words_are_found_beside_escapes_and_within_unspaced_scripts(bench: Bench) {
    let lines = [
        r#"{"m":"failed\nTimeoutError caf\u00e9"}"#,
        r#"open C:\new "a\nb""#,
        "결제가 실패했습니다",
        "การชำระเงินล้มเหลว",
    ];
    bench.write(&numbers(), batch(lines.map(|raw| json!({"@raw": raw})))).await;
    bench.holds(&numbers(), 4).await;
    #[rustfmt::skip]
    expect(&bench, &numbers(), &[
        ("TimeoutError", &[0]), ("nTimeoutError", &[]), ("\"failed timeouterror\"", &[0]), ("café", &[0]), ("timeout*", &[0]),
        ("new", &[1]), ("b", &[1]), ("실패", &[2]), ("패실", &[]), ("ล้มเหลว", &[3]),
    ]).await;
    assert_eq!(bench.find(&numbers(), "café").await[0].len(), 3);
}

async fn declaring_retyping_and_removing_a_field_keep_its_history(bench: Bench) {
    let app = |fields: &[_]| Mapping { open: true, ..mapping("app", fields) };
    let history = [
        (app(&[]), json!({"@extra": {"took": 1500, "level": "Disk full"}})),
        (app(&[("took", Long), ("level", Keyword)]), json!({"took": 9, "level": "Disk full"})),
        (app(&[("took", Keyword), ("level", Text)]), json!({"took": "slow", "level": "Disk full"})),
        (app(&[("took", Keyword), ("level", Text)]), json!({"took": "2000", "@timestamp": "2026-03-02T00:00:00Z"})),
    ];
    for (position, (mapping, event)) in (0..).zip(&history) {
        let mut batch = Batch::default();
        push(&mut batch, id(position), event.clone());
        assert_eq!(bench.write(mapping, batch).await, []);
    }
    bench.holds(&app(&[]), 4).await;
    for (now, _) in &history[..3] {
        let cases: [(_, &[_]); 4] =
            [("took:>1000", &[0, 3]), ("took:9", &[1]), ("took:*", &[0, 1, 2, 3]), ("level:\"Disk full\"", &[0, 1, 2])];
        expect(&bench, now, &cases).await;
    }
    expect(&bench, &history[2].0, &[("level:disk", &[0, 1, 2]), ("took:slow", &[2])]).await;
    expect(&bench, &mapping("app", &[]), &[("took:<10", &[1])]).await;
    assert_eq!(bench.find(&history[2].0, "took:slow").await[0]["took"], "slow");
}

async fn a_very_long_value_is_kept_and_found(bench: Bench) {
    let (open, long) = (Mapping { open: true, ..mapping("long", &[("k", Keyword)]) }, "at x ".repeat(8000) + "last");
    let event = json!({"k": long, "@extra": {"m": "big", "stack": long}});
    assert_eq!(bench.write(&open, batch([event.clone(), json!({"k": "at"})])).await, []);
    bench.holds(&open, 2).await;
    expect(&bench, &open, &[("m:big", &[0]), ("k:*last", &[0]), ("k:at*", &[0, 1]), ("stack:*", &[0])]).await;
    let found = &bench.find(&open, "m:big").await[0];
    assert!(found["k"] == event["k"] && found["@extra"] == event["@extra"] && found.len() == 5);
}

async fn a_field_that_no_event_has_gets_a_suggestion(bench: Bench) {
    let open = Mapping { open: true, ..numbers() };
    bench.write(&open, batch([json!({"@extra": {"level": "warn"}})])).await;
    bench.holds(&open, 1).await;
    let warnings = async |query| bench.try_find(&open, query).await.unwrap().warnings;
    assert_eq!(warnings("NOT levl:warn").await, ["no event has the field `levl`; did you mean `level`?"]);
    assert!(warnings("level:error").await.is_empty());
}

async fn pages_of_several_log_types_hold_each_event_once_in_either_order(bench: Bench) {
    let (web, shop) = (numbers(), mapping("Shop", &[("level", Keyword)]));
    for mapping in [&web, &shop] {
        // Every position is shared by six events of the same time.
        let mut batch = Batch::default();
        for (source, position) in (0..3).flat_map(|source| (0..4).map(move |position| (source, position))) {
            push(
                &mut batch,
                EventId { source, ..id(position) },
                if *mapping == web { json!({"n": 1}) } else { json!({"level": "a"}) },
            );
        }
        bench.write(mapping, batch).await;
        bench.holds(mapping, 12).await;
    }
    let index = bench.index(&[&web, &shop]);
    let mut orders = Vec::new();
    for (types, oldest_first) in [("*", true), ("numbers,Shop", false)] {
        let mut request =
            SearchRequest { q: "n:1 OR level:a".into(), limit: Some(5), oldest_first, ..SearchRequest::default() };
        let events = orders.push_mut(Vec::new());
        while request.after.is_some() || events.is_empty() {
            let page = operations::search(index.clone(), types, &request).await.unwrap();
            events.extend(page.events.iter().map(|event| format!("{} {}", event["_id"], event["@logType"])));
            request.after = page.next;
        }
    }
    orders[1].reverse();
    assert_eq!((orders[0].len(), BTreeSet::from_iter(&orders[0]).len(), &orders[0]), (24, 24, &orders[1]));
    let request = SearchRequest { q: "levl:a".into(), ..SearchRequest::default() };
    assert!(operations::search(index, "*", &request).await.unwrap_err().to_string().contains("unknown field `levl`"));
}

async fn following_gives_each_arrival_once_however_old_it_is(bench: Bench) {
    bench.write(&numbers(), numbered([1])).await;
    let mut request = FollowRequest { q: "NOT n:3".into(), after: None };
    let mut next = async || {
        let reply = operations::follow(bench.index(&[&numbers()]), "*", &request).await.unwrap();
        request.after = reply.next;
        positions(&reply.events)
    };
    assert!(next().await.is_empty());
    let mut late = numbered(1..2500);
    push(&mut late, id(0), json!({"@timestamp": "2001-01-01T00:00:00Z"}));
    late.dead_letters.push(letter(2500, b"junk", "no match"));
    bench.write(&numbers(), late).await;
    let (mut seen, deadline) = (Vec::new(), Instant::now() + Duration::from_secs(60));
    while seen.len() < 2499 && Instant::now() < deadline {
        seen.extend(next().await);
    }
    seen.extend(next().await);
    seen.sort_unstable();
    assert!(seen == Vec::from_iter((0..=2500).filter(|position| ![1, 3].contains(position))), "{}", seen.len());
}

async fn the_lines_around_an_event_are_those_of_its_own_file(bench: Bench) {
    let mut batch = numbered([10, 20, 50, 60]);
    push(&mut batch, id(40), json!({"@timestamp": "2001-01-01T00:00:00Z"}));
    push(&mut batch, EventId { source: 8, ..id(35) }, json!({}));
    batch.dead_letters.push(letter(30, b"junk", "no match"));
    bench.write(&numbers(), batch).await;
    bench.counts(&numbers(), "", 7).await;
    let around = async |id| {
        operations::around(bench.index(&[&numbers()]), "numbers", &AroundRequest { id, lines: Some(2) }).await
    };
    assert_eq!(positions(&around(id(30)).await.unwrap().events), [10, 20, 30, 40, 50]);
    assert_eq!(positions(&around(id(60)).await.unwrap().events), [40, 50, 60]);
    assert!(around(id(31)).await.unwrap_err().to_string().contains("no event of numbers has the id"));
}

async fn events_come_back_whole_and_newest_first(bench: Bench) {
    assert!(bench.find(&numbers(), "").await.is_empty());
    let late = json!({"@timestamp": "2026-03-01T13:00:00Z", "@raw": "a \"b\"\n", "n": 0, "@file": "/a.log"});
    bench.write(&numbers(), numbered(1..150)).await;
    bench.write(&numbers(), batch([late.clone()])).await;
    bench.holds(&numbers(), 150).await;

    let mut events = bench.find(&numbers(), "").await;
    let order: Vec<_> = events.iter().map(|event| event["n"].as_u64().unwrap()).collect();
    assert_eq!(order, Vec::from_iter([0].into_iter().chain((51..150).rev())));
    assert_eq!(events[0].remove("_id"), Some(json!(id(0))));
    assert_eq!(json!(events[0]), late);
}

async fn a_histogram_counts_in_round_buckets(bench: Bench) {
    let times = ["12:00:10", "12:00:59", "12:01:00", "12:03:30"];
    bench.write(&numbers(), batch(times.map(|time| json!({"@timestamp": format!("2026-03-01T{time}Z")})))).await;
    bench.holds(&numbers(), 4).await;

    let request = SearchRequest { buckets: Some(5), ..SearchRequest::default() };
    let histogram =
        operations::search(bench.index(&[&numbers()]), "numbers", &request).await.unwrap().histogram.unwrap();
    assert_eq!(histogram.interval_seconds, 60);
    assert_eq!(histogram.buckets[0].start.to_string(), "2026-03-01T12:00:00Z");
    assert_eq!(Vec::from_iter(histogram.buckets.iter().map(|bucket| bucket.count)), [2, 1, 0, 1]);
}

async fn an_answer_past_its_size_comes_in_pages(bench: Bench) {
    bench.write(&numbers(), batch(vec![json!({"@raw": "-".repeat(4 << 20)}); 8])).await;
    bench.holds(&numbers(), 8).await;
    let request = SearchRequest { limit: Some(8), ..SearchRequest::default() };
    let page = operations::search(bench.index(&[&numbers()]), "numbers", &request).await.unwrap();
    assert_eq!((page.count, positions(&page.events), page.next.is_some()), (8, vec![7, 6], true));
}
