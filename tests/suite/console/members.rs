//! The Members page.

use super::Visitor;
use crate::support::{Node, Scratch, free_port, shared_zookeeper, until};

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn a_member_is_stopped_and_started_by_its_buttons_and_the_recovery_is_listed() {
    let (scratch, zookeeper, manager) = (Scratch::new(), shared_zookeeper(), format!("127.0.0.1:{}", free_port()));
    let settings = format!("heal.managers = [{{ url = 'http://{manager}', user = 'ops', password = 'sesame' }}]");
    let node = |name| Node::builder(&scratch, name).args(&["-z", &zookeeper]).settings(&settings);
    let a = node("a").start().await;
    let b = node("b").supervised().args(&["--manager-listen", &manager]).start().await;
    let mut visitor = Visitor::signed_in(&a).await;
    let mut press = async |action: &str| {
        let page = visitor.page_with("/members", &format!("action={action}")).await;
        let path = page.values_after("action=\"").into_iter().find(|path| path.ends_with(action)).unwrap();
        visitor.submit(&path, &[]).await
    };

    press("stop").await.is(200, &["Done: stopped", "It has no manager"]);
    until("it has stopped", async || b.process.child().is_none()).await;
    press("start").await.is(200, &["Done: started"]);
    let page = visitor.page_with("/members", ">recovered<").await;
    let (_, recoveries) = page.is(200, &["No recovery is under way"]).body.split_once("Recoveries").unwrap();
    assert!(recoveries.contains(">b<") && recoveries.contains("an operator"), "{recoveries}");
    visitor.get("/tasks/heal/members").await.is(200, &["It sets no keys"]);
    visitor.post("/members?member=nobody&action=stop", &[]).await.is(404, &["no member"]);

    let mut own_visitor = Visitor::signed_in(&b).await;
    let page = own_visitor
        .page_with("/members", "Stop b? It is left alone until it is started again. It serves this page")
        .await;
    let stop = page.values_after("action=\"").into_iter().find(|path| path.ends_with("stop")).unwrap();
    own_visitor.post(&stop, &[]).await.is(200, &["b is stopping"]);
}
