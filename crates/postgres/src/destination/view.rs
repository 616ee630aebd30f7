//! The view of an append-mode table's current state, kept through changes with what users gave it.

use std::collections::BTreeMap;

use tokio_postgres::types::Type;
use wakelog_model::layout::Layout;
use wakelog_model::{Result, TableId, TableName};
use wakelog_sql::view;

use super::dialect::Postgres;
use super::session::Session;
use crate::connect::{identifier, literal, qualified};

/// What dropping a view would lose.
pub struct Dress {
    /// Such as `WITH (security_invoker=true)`.
    options: String,
    comment: Option<String>,
    grants: Vec<Grant>,
}

struct Grant {
    privilege: String,
    column: Option<String>,
    /// What follows `TO`.
    to: String,
}

pub fn name(layout: &Layout) -> TableName {
    view::name::<Postgres>(&layout.name)
}

pub async fn dresses(session: &mut Session, views: &[(TableId, &str)]) -> Result<BTreeMap<TableId, Dress>> {
    let sql = "SELECT v.id, coalesce('WITH (' || array_to_string(c.reloptions, ', ') || ')', ''),
            obj_description(c.oid, 'pg_class'), g.privilege_type, g.attname::text,
            CASE g.grantee WHEN 0 THEN 'PUBLIC' ELSE g.grantee::regrole::text END
                || CASE WHEN g.is_grantable THEN ' WITH GRANT OPTION' ELSE '' END
        FROM unnest($1, $2::regclass[]) AS v (id, oid) JOIN pg_class c USING (oid)
        LEFT JOIN LATERAL (
            SELECT NULL::name AS attname, (aclexplode(c.relacl)).* UNION ALL
            SELECT attname, (aclexplode(attacl)).* FROM pg_attribute WHERE attrelid = c.oid
        ) g ON g.grantee <> c.relowner";
    let (ids, names): (Vec<_>, Vec<_>) = views.iter().map(|(id, name)| (i64::from(id.0), *name)).unzip();
    let mut dresses = BTreeMap::new();
    for row in session.query(sql, &[(&ids, Type::INT8_ARRAY), (&names, Type::TEXT_ARRAY)]).await? {
        let dress = dresses.entry(TableId(row.get::<_, i64>(0) as u32));
        let dress =
            dress.or_insert_with(|| Dress { options: row.get(1), comment: row.get(2), grants: Vec::new() });
        if let Some(privilege) = row.get(3) {
            dress.grants.push(Grant { privilege, column: row.get(4), to: row.get(5) });
        }
    }
    Ok(dresses)
}

fn definition(dialect: &Postgres, layout: &Layout, options: &str) -> String {
    format!("VIEW {} {options} AS {}", qualified(&name(layout)), view::query(dialect, layout))
}

pub fn create(dialect: &Postgres, layout: &Layout) -> String {
    format!("CREATE {}", definition(dialect, layout, ""))
}

/// In place, so that views built on it stay.
pub fn replace(dialect: &Postgres, old: &Layout, new: &Layout, dress: &Dress) -> String {
    let mut statements = view::rename_columns(dialect, old, new);
    statements.push(format!("CREATE OR REPLACE {}", definition(dialect, new, &dress.options)));
    statements.join("; ")
}

/// After the old view was dropped. Default privileges must not give back what someone had revoked.
pub fn remake(dialect: &Postgres, old: &Layout, new: &Layout, dress: &Dress) -> String {
    let view = qualified(&name(new));
    let revoke = format!(
        "DECLARE made regclass := {}; who text; BEGIN
            FOR who IN SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
                FROM pg_class, aclexplode(relacl) WHERE oid = made AND grantee <> relowner
            LOOP EXECUTE format('REVOKE ALL ON %s FROM %s', made, who); END LOOP;
        END",
        literal(&view)
    );
    let mut statements = vec![
        format!("CREATE {}", definition(dialect, new, &dress.options)),
        format!("DO {}", literal(&revoke)),
    ];
    statements
        .extend(dress.comment.iter().map(|text| format!("COMMENT ON VIEW {view} IS {}", literal(text))));
    statements.extend(dress.grants.iter().filter_map(|grant| {
        let column = match &grant.column {
            Some(name) => {
                let was = view::columns(old).find(|column| column.name == *name)?;
                format!("({})", identifier(&view::columns(new).find(|column| column.id == was.id)?.name))
            }
            None => String::new(),
        };
        Some(format!("GRANT {} {column} ON {view} TO {}", grant.privilege, grant.to))
    }));
    statements.join("; ")
}
