use wakelog_model::ErrorKind;

use crate::fixture::{client, destination};

#[test]
fn accounts_are_taken_as_people_paste_them() {
    for (pasted, account, host) in [
        ("myorg-myaccount", "MYORG-MYACCOUNT", "myorg-myaccount"),
        ("MyOrg.My_Account", "MYORG-MY_ACCOUNT", "myorg-my-account"),
        ("xy12345", "XY12345", "xy12345"),
        ("xy12345.eu-central-1", "XY12345", "xy12345.eu-central-1"),
        ("xy12345.us-east-2.aws", "XY12345", "xy12345.us-east-2.aws"),
        ("myorg-myaccount.privatelink", "MYORG-MYACCOUNT", "myorg-myaccount.privatelink"),
        ("myaccount-abc123.global", "MYACCOUNT", "myaccount-abc123.global"),
        ("myorg-myaccount.snowflakecomputing.com:443", "MYORG-MYACCOUNT", "myorg-myaccount"),
        ("https://xy12345.us-east-2.aws.snowflakecomputing.com/", "XY12345", "xy12345.us-east-2.aws"),
        ("https://app.snowflake.com/myorg/myaccount", "MYORG-MYACCOUNT", "myorg-myaccount"),
        ("app.snowflake.com/us-east-2.aws/xy12345", "XY12345", "xy12345.us-east-2.aws"),
    ] {
        let config = &client(&format!("snowflake://me@{pasted}/db")).config;
        assert_eq!((&*config.account, &*config.database), (account, "DB"), "{pasted}");
        assert_eq!(config.address.as_str(), format!("https://{host}.snowflakecomputing.com/"));
    }
}

#[test]
fn names_fold_as_in_sql() {
    let config = &client("snowflake://me@x.com:p@a-b/%22Mixed%22?warehouse=load_wh&role=my-role").config;
    assert_eq!((&*config.user, &*config.database), ("me@x.com", "Mixed"));
    assert_eq!((config.warehouse.as_deref(), config.role.as_deref()), (Some("LOAD_WH"), Some("my-role")));
    let place = |url| destination(url).expect("valid").place();
    assert_eq!(
        place("snowflake://a:secret@org.acct/db?role=R"),
        place("snowflake://b@ORG-ACCT.privatelink/DB")
    );
}

#[test]
fn a_wrong_url_is_refused_without_its_secret() {
    for (url, said) in [
        ("snowflake://org-acct/db", "names no user"),
        ("snowflake://me:hunter2@org-acct", "names no database"),
        ("snowflake://me:hunter2@org-acct/db/raw", "set `schema`"),
        ("snowflake://me:hunter2@127.0.0.1:8000/db", "go in `endpoint`"),
        ("snowflake://me:hunter2@a.snowflakecomputing.com.example.org/db", "not Snowflake's"),
        ("snowflake://me:hunter2@org-acct/db?endpoint=http://example.org", "loopback only"),
        ("snowflake://me:hunter2@org-acct/db?warehose=W", "warehouse"),
        ("snowflake://me:hunter2@org-acct/db?timestamps=utc", "ltz, tz, ntz"),
        ("snowflake://me@org-acct/db?private_key_passphrase=a&hunter2", "%26"),
        ("snowflake://me:hunter2@org-acct/db?parallel=0", "1 to 16"),
        ("snowflake://me:hunter2@org-acct/db?private_key=k.p8", "private_key_passphrase"),
        ("snowflake://me@org-acct/db?private_key=-----BEGIN PRIVATE KEY-----hunter2", "should name a file"),
    ] {
        let error = destination(url).err().expect("refused");
        assert_eq!(error.kind, ErrorKind::Usage, "{url}");
        assert!(error.to_string().contains(said) && !error.to_string().contains("hunter2"), "{url}: {error}");
    }
}
