//! `run`, `status` and `history`.

use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::{Value, json};
use wakelog_testkit::Process;

use crate::commands::{FOOTPRINT, Shop, entry};

const ORDERS: &str = "select count(*) as n from orders";

#[tokio::test]
async fn a_signal_stops_it_cleanly_and_status_tells_idle_from_stalled_and_stopped() {
    let mut shop = Shop::open().await;
    let running = shop.wakelog.spawn(&["run", &shop.db.url(), "./lake"]);
    let is = |wanted: &'static str| move |status: &Value| entry(status, "postgres")["activity"] == wanted;
    shop.wakelog.wait_for_rows(ORDERS, &[json!({"n": 3})]).await;
    shop.wakelog.wait_for_status("it is idle", is("idle")).await;
    shop.run("status").await.exits(0).says("WAL held");
    shop.run("run --once").await.exits(0).says("another process");

    shop.server.stop().await;
    shop.wakelog.wait_for_status("it stalls", is("stalled")).await;
    shop.wakelog.run(&["status"]).await.exits(1).says("stalled");
    shop.server.restart().await;
    shop.db.execute("insert into orders values (4, 'new')").await;
    shop.wakelog.wait_for_rows(ORDERS, &[json!({"n": 4})]).await;

    running.signal(Signal::TERM);
    let outcome = running.wait().await.exits(0).says("wakelog remove postgres");
    assert!(outcome.stdout.is_empty() && !outcome.stderr.contains(['\x1b', '\r']), "{outcome}");
    assert!(is("stopped")(&shop.wakelog.status().await));
    let history = shop.wakelog.run(&["history", "--json"]).await.exits(0).stdout;
    let events: Vec<Value> = history.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for kind in ["preflight", "error", "run"] {
        assert!(events.iter().any(|event| event["kind"] == kind), "no {kind} in {history}");
    }
}

#[tokio::test]
async fn temporary_leaves_nothing_on_the_source() {
    let shop = Shop::open().await;
    let outcome = shop.run("run URL ./lake --once --temporary").await.exits(0);
    assert!(!outcome.stderr.contains("holds WAL"), "{outcome}");
    assert_eq!(shop.db.value(FOOTPRINT).await, "0|0");

    shop.db.execute("delete from orders where id = 1").await;
    let running = shop.wakelog.spawn(&["run", "--temporary"]);
    shop.wakelog.wait_for_rows(ORDERS, &[json!({"n": 2})]).await;
    running.interrupt().await.exits(0);
    assert_eq!(shop.db.value(FOOTPRINT).await, "0|0");

    shop.run("run --once").await.exits(0);
    shop.run("run --temporary").await.exits(2).says("--temporary cannot be used");
    assert_eq!(shop.db.value(FOOTPRINT).await, "1|1");
}

#[tokio::test]
async fn one_that_fails_its_preflight_stops_no_other_and_joins_later() {
    let shop = Shop::open().await;
    let replica = shop.server.database("replica");
    let only_replica = format!("destinations:\n  replica: {{url: '{}'}}\n", replica.url());
    shop.configure(&only_replica);
    shop.run("run").await.exits(1).says("nothing was started");
    assert_eq!(shop.db.value(FOOTPRINT).await, "0|0");

    shop.configure(&format!("{only_replica}  lake: {{url: ./lake}}\n"));
    shop.run("run --once").await.exits(1).says("problem: replica");
    assert_eq!(shop.count("orders").await, 3);
    shop.run("status").await.exits(1).says("destination replica: blocked");
    shop.run("history replica").await.exits(0).says("failed");
    shop.run("run --once --only shop --only lake").await.exits(0);
    shop.run("run --only lkae").await.exits(2).says("did you mean `lake`?");

    let running = shop.wakelog.spawn(&["run"]);
    shop.db.execute("insert into orders values (4, 'new')").await;
    shop.wakelog.wait_for_rows(ORDERS, &[json!({"n": 4})]).await;
    shop.server.create_database("replica").await;
    replica.wait_for("select to_regclass('orders')", "orders").await;
    replica.wait_for(ORDERS, "4").await;
    running.interrupt().await.exits(0);
}

#[tokio::test]
async fn status_shows_what_is_blocked_incomplete_or_did_not_fit() {
    let shop = Shop::open().await;
    shop.db
        .execute(
            "create table \"no\x1b[2Jkey\" (id int);
             create table prices (id int primary key, amount numeric(9, 2));
             insert into prices values (1, 'NaN')",
        )
        .await;
    shop.configure(
        "    tables: ['*', {name: users, backfill: false}]\ndestinations:\n  lake: {url: ./lake}\n",
    );
    let ran = shop.run("run --once").await.exits(1).says("REPLICA IDENTITY");
    assert_eq!(shop.count("orders").await, 3);
    let status = shop.run("status").await.exits(1).says("is blocked").says("public.users is incomplete");
    let status = status.says("public.prices has logged 1 row with a value that did not fit");
    for outcome in [ran, status, shop.run("check").await.exits(1), shop.run("history").await.exits(0)] {
        let text = outcome.stdout + &outcome.stderr;
        assert!(text.contains(r"no\u{1b}[2Jkey") && !text.contains('\x1b'), "{text}");
    }

    for arguments in [&["history"][..], &["query", "select * from orders"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = shop.wakelog.command(arguments).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[tokio::test]
async fn a_terminal_gets_progress() {
    let shop = Shop::open().await;
    let wakelog = shop.wakelog.command(&["run", &shop.db.url(), "./lake"]);
    let mut python = Command::new("python3");
    python
        .args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"])
        .arg(wakelog.get_program())
        .args(wakelog.get_args());
    python.current_dir(shop.wakelog.dir()).env("HOME", shop.wakelog.home()).env("TERM", "xterm");
    let running = Process::spawn(python);
    wakelog_testkit::wait_until("the lake's line is drawn", async || {
        let screen = running.stdout();
        if screen.contains("lake: 4 rows, current") { Ok(()) } else { Err(screen) }
    })
    .await;
}
