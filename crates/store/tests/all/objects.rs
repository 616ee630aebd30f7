use wakelog_store::Store;

use crate::temporary;

#[tokio::test]
async fn objects_are_written_read_listed_and_deleted() {
    let (folder, store) = temporary();
    assert!(store.get("a/b").await.unwrap().is_none() && store.list("a").await.unwrap().is_empty());
    assert!(!folder.path().join("store").exists());

    assert!(store.create("a/b", "first".into()).await.unwrap());
    assert!(!store.create("a/b", "second".into()).await.unwrap());
    store.copy("a/b", "a/c/d").await.unwrap();
    store.put_pieces("a/b", vec!["01".into(), "234".into(), "5".into()]).await.unwrap();
    assert_eq!(store.child("a").get("c/d").await.unwrap().unwrap(), "first");
    assert_eq!(store.get_ranges("a/b", &[1..3, 5..6]).await.unwrap().unwrap(), ["12", "5"]);
    assert_eq!(store.copy("a/none", "a/e").await.unwrap_err().code, "file_missing");

    let listed: Vec<_> =
        store.list("a").await.unwrap().into_iter().map(|entry| (entry.name, entry.size)).collect();
    assert_eq!((listed, store.folders("a").await.unwrap()), (vec![("b".into(), 6)], vec!["c".into()]));
    store.delete_all(vec!["a/b".into(), "a/none".into()]).await.unwrap();
    store.delete_if_empty("a").await;
    assert_eq!((store.size("a/b").await.unwrap(), store.size("a/c/d").await.unwrap()), (None, Some(5)));
}

#[tokio::test]
async fn a_range_past_the_end_is_an_error() {
    let (_folder, store) = temporary();
    store.put("a", "012345").await.unwrap();
    for range in [4..7, 6..7, 9..12] {
        assert!(store.get_ranges("a", &[0..1, range.clone()]).await.is_err(), "{range:?}");
    }
}

#[tokio::test]
async fn no_name_reaches_outside_the_folder() {
    let (folder, store) = temporary();
    store.put("inside", "").await.unwrap();
    let outside = folder.path().join("outside");
    std::fs::create_dir_all(outside.join("empty")).unwrap();
    std::fs::write(outside.join("file#1"), "").unwrap();
    for name in ["../outside", "a/../../outside", outside.to_str().unwrap()] {
        assert!(store.put(&format!("{name}/new"), "").await.is_err(), "{name}");
        assert!(store.delete_partial(name, |_, _| true).await.is_err(), "{name}");
        assert!(store.delete_folder(name).await.is_err(), "{name}");
        store.delete_if_empty(&format!("{name}/empty")).await;
    }
    assert!(store.child("..").get("outside/file").await.is_err());
    assert_eq!(std::fs::read_dir(&outside).unwrap().count(), 2);
}

#[tokio::test]
async fn odd_folders_and_names_are_taken_literally() {
    let folder = tempfile::tempdir().unwrap();
    for odd in ["a b", "größe", "100%", "%41", "a#b", "take#2", "a?b", "a\\b"] {
        let store = Store::on_disk(folder.path().join(odd)).unwrap();
        let name = format!("{odd}/{odd}.json");
        store.put(&name, odd).await.unwrap();
        assert_eq!(std::fs::read_to_string(store.location(&name)).unwrap(), odd);
        assert_eq!(store.folders("").await.unwrap(), [odd]);
        assert_eq!(store.list(odd).await.unwrap()[0].name, format!("{odd}.json"));
    }
}

#[tokio::test]
async fn two_paths_to_one_folder_are_one_store() {
    let (folder, store) = temporary();
    std::os::unix::fs::symlink(folder.path(), folder.path().join("link")).unwrap();
    for path in ["link/store", "./store/", "link/link/store"] {
        assert_eq!(
            Store::on_disk(folder.path().join(path)).unwrap().to_string(),
            store.to_string(),
            "{path}"
        );
    }
}

#[tokio::test]
async fn only_abandoned_partial_writes_are_deleted() {
    let (_folder, store) = temporary();
    store.put("whole", "").await.unwrap();
    for partial in ["old#1", "new#1"] {
        std::fs::write(store.location(partial), "").unwrap();
    }
    assert_eq!(store.list("").await.unwrap().len(), 1);
    store.delete_partial("", |name, _| name != "new").await.unwrap();
    let exists = |name| std::fs::exists(store.location(name)).unwrap();
    assert_eq!(["whole", "old#1", "new#1"].map(exists), [true, false, true]);
}
