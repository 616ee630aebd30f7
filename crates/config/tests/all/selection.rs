use wakelog_config::{Entry, Pattern, Selection};
use wakelog_model::TableName;
use wakelog_model::source::Wanted;

#[test]
fn quotes_make_a_part_literal() {
    for (pattern, schema, table, matches) in [
        ("orders", "sales", "orders", true),
        ("Public.USERS", "public", "Users", true),
        ("public.ärzte", "public", "ÄRZTE", true),
        ("public.\"Users\"", "public", "users", false),
        ("public.*", "other", "public.x", false),
        ("pub*", "public", "orders", false),
        ("public.\"a*\"", "public", "ab", false),
        ("\"a.b\".c", "a", "b.c", false),
        ("\"a.b\"", "public", "a.b", true),
        ("public.a.b", "public", "a.b", true),
        ("*.tmp_?", "x", "tmp_1", true),
    ] {
        assert_eq!(Pattern::new(pattern).matches(&TableName::new(schema, table)), matches, "{pattern}");
    }
}

#[test]
fn any_name_can_be_spelled() {
    for text in ["plain", "Upper", "a.b", "a*", "say \"hi\"", "!x", " a,b ", "\""] {
        let name = TableName::new(text, text);
        let spelled = Pattern::spell(&name);
        let entry = Entry::new(&spelled, ());
        assert!(entry.matches(&name) && entry.is_exact() && !entry.is_negated(), "{spelled}");
        assert_eq!(Pattern::split_list(&format!("{spelled}, x")).collect::<Vec<_>>(), [&spelled, "x"]);
    }
}

#[test]
fn leaving_out_wins_and_a_rename_keeps_a_table() {
    let select =
        |patterns: &[&str]| Selection { entries: patterns.iter().map(|text| Entry::new(text, ())).collect() };
    let name = |table| TableName::new("public", table);
    assert_eq!(select(&["!tmp_*"]).wants(&name("a"), &[]), Wanted::ByDefault);
    assert_eq!(select(&["!tmp_*", "tmp_a"]).wants(&name("tmp_a"), &[]), Wanted::No);
    assert_eq!(select(&["public.*"]).wants(&name("a"), &[]), Wanted::ByPattern);
    assert_eq!(select(&["a"]).wants(&name("b"), &[]), Wanted::No);
    assert_eq!(select(&["a"]).wants(&name("b"), &[name("a")]), Wanted::ByName);
}
