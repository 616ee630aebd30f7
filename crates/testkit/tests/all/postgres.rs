use std::net::TcpStream;
use std::process::Command;

use wakelog_testkit::postgres::OLDEST;
use wakelog_testkit::tools::output;
use wakelog_testkit::{Postgres, Process, wait_until};

#[tokio::test]
async fn data_survives_a_crash_and_reaches_a_restored_copy() {
    let mut server = Postgres::builder().version(OLDEST).set("work_mem", "7MB").start().await;
    let db = server.create_database("a shop").await;
    assert!(db.value("show server_version").await.starts_with(&server.major().to_string()));
    assert_eq!(db.psql("show work_mem; show wal_level;").await, "7MB\nlogical\n");
    db.execute("create table t as select 1 a, null b").await;
    let copy = server.restored_copy().await;
    db.execute("insert into t values (2, 'x')").await;

    server.crash().await;
    assert!(db.try_execute("select").await.is_err());
    server.restart().await;
    assert!(server.log().contains("automatic recovery"));
    assert_eq!(db.lines("table t").await, ["1|NULL", "2|x"]);
    assert_eq!(copy.database("a shop").lines("table t").await, ["1|NULL"]);

    let identity =
        async |of: &Postgres| of.db().value("select system_identifier from pg_control_system()").await;
    let unrelated = Postgres::builder().version(OLDEST).unrelated().start().await;
    assert_eq!(identity(&server).await, identity(&copy).await);
    assert_ne!(identity(&server).await, identity(&unrelated).await);

    let (port, data) = (server.port(), server.data_dir());
    drop(server);
    assert!(!data.exists() && TcpStream::connect(("127.0.0.1", port)).is_err());
}

#[tokio::test]
async fn checks_passwords_and_offers_verifiable_tls() {
    let server = Postgres::builder().tls().scram().hba("host all banned all reject").start().await;
    let app = server.db().create_role("app", "replication").await;
    assert_eq!(app.value("show is_superuser").await, "off");
    assert!(server.db().create_role("banned", "").await.try_execute("select").await.is_err());
    assert!(output(app.command("psql").env("PGPASSWORD", "wrong").args(["-c", "select"])).is_err());

    let verified = |host: &str| {
        let mut psql = app.command("psql");
        psql.env("PGHOST", host).env("PGSSLMODE", "verify-full").env("PGSSLROOTCERT", server.ca_file());
        output(psql.env("PGCHANNELBINDING", "require").args(["-c", "select"]))
    };
    verified("localhost").unwrap();
    assert!(verified("127.0.0.1").is_err());
}

/// Runs itself as a second process, which starts a server and is killed.
#[tokio::test]
async fn a_server_is_removed_when_its_process_is_killed() {
    if std::env::var_os("OWN_A_SERVER").is_some() {
        let server = Postgres::start().await;
        eprintln!("at {} {};", server.port(), server.data_dir().display());
        return std::future::pending().await;
    }
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.args(["--nocapture", "a_server_is_removed_when"]).env("OWN_A_SERVER", "1");
    let owner = Process::spawn(again);
    let (port, data) = wait_until("the server runs", async || {
        let said = owner.stderr();
        let place = said.rsplit_once("at ").and_then(|(_, rest)| rest.split_once(';')?.0.split_once(' '));
        place.map(|(port, data)| (port.parse::<u16>().unwrap(), data.to_owned())).ok_or(said.clone())
    })
    .await;
    let remains = || (std::fs::exists(&data).unwrap(), TcpStream::connect(("127.0.0.1", port)).is_ok());
    assert_eq!(remains(), (true, true));
    owner.kill().await;
    wait_until("it is gone", async || if remains() == (false, false) { Ok(()) } else { Err("it remains") })
        .await;
}
