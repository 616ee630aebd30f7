use std::time::Duration;

use wakelog_testkit::{Postgres, Proxy};

#[tokio::test]
async fn cuts_holds_and_drops_replies() {
    let server = Postgres::start().await;
    let proxy = Proxy::to(server.port()).await;
    let db = server.db().via(proxy.port());
    db.execute("create table t(n int)").await;

    let client = db.connect().await;
    proxy.cut();
    assert!(client.batch_execute("insert into t values (1)").await.is_err());

    let client = db.connect().await;
    proxy.black_hole();
    let mut held = std::pin::pin!(client.batch_execute("insert into t values (2)"));
    assert!(tokio::time::timeout(Duration::from_millis(300), &mut held).await.is_err());
    assert_eq!(server.db().value("select count(*) from t").await, "0");
    proxy.heal();
    held.await.unwrap();

    proxy.drop_reply_to("COMMIT");
    client.batch_execute("begin; insert into t values (3)").await.unwrap();
    assert!(client.batch_execute("commit").await.is_err());
    assert_eq!(proxy.dropped_replies(), 1);
    assert_eq!(db.lines("commit; table t").await, ["2", "3"]);
}
