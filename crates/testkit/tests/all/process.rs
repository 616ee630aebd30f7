use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use wakelog_testkit::{Wakelog, wait_until};

#[tokio::test]
async fn records_output_status_and_memory_in_a_folder_of_its_own() {
    let user = Wakelog::new("/bin/sh");
    user.write("note", "hello");
    let script =
        r#"big=$(head -c 30000000 /dev/zero | tr '\0' x); cat note; echo "$HOME" >&2; sleep 0.2; exit 3"#;
    let outcome = user.run(&["-c", script]).await.exits(3).says(user.home().to_str().unwrap());
    assert_eq!(outcome.stdout, "hello");
    assert!(outcome.elapsed >= Duration::from_millis(200));
    if cfg!(target_os = "linux") {
        assert!((30_000_000..300_000_000).contains(&outcome.peak_rss), "{}", outcome.peak_rss);
    }
}

#[tokio::test]
async fn freezes_thaws_and_kills() {
    let user = Wakelog::new("/bin/sh");
    let ticking = user.spawn(&["-c", "while :; do echo; sleep 0.01; done"]);
    let pause = || tokio::time::sleep(Duration::from_millis(200));
    ticking.freeze();
    pause().await;
    let ticks = ticking.stdout();
    pause().await;
    assert_eq!(ticking.stdout(), ticks);
    ticking.thaw();
    wait_until("it ticks", async || if ticking.stdout() == ticks { Err("nothing new") } else { Ok(()) })
        .await;
    assert_eq!(ticking.kill().await.status.signal(), Some(9));
}
