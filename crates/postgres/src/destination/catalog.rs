//! What a commit reads from the server's catalog, each in one query for all its tables.

use std::collections::{BTreeMap, BTreeSet};

use tokio_postgres::types::Type;
use wakelog_model::layout::Layout;
use wakelog_model::{Result, TableId, TableName};

use super::dialect::{Postgres, user_type};
use super::key;
use super::session::Session;
use crate::connect::qualified;

/// A table as it really is.
#[derive(Default)]
pub struct Facts {
    pub columns: BTreeMap<String, ColumnFacts>,
    pub index: Option<IndexFacts>,
}

pub struct ColumnFacts {
    pub type_oid: u32,
    /// The type without its length, since a cast to `varchar(5)` would cut a value short in silence.
    pub cast: String,
    /// Its `=`. An extension's is not on the search path.
    pub equals: String,
}

/// The index that wakelog made for finding rows.
pub struct IndexFacts {
    pub name: String,
    pub unique: bool,
    pub primary: bool,
}

pub async fn facts(
    session: &mut Session,
    tables: &[(TableId, &TableName)],
) -> Result<BTreeMap<TableId, Facts>> {
    let sql =
        "SELECT t.id, a.names, a.types, a.casts, a.equals, i.relname::text, i.indisunique, i.indisprimary
        FROM unnest($1, $2::regclass[]) AS t (id, oid)
        CROSS JOIN LATERAL (
            SELECT array_agg(attname::text) AS names, array_agg(atttypid) AS types,
                array_agg(format_type(atttypid, -1)) AS casts,
                array_agg(coalesce((
                    SELECT format('OPERATOR(%s.=)', min(oprnamespace::regnamespace::text)) FROM pg_operator
                    WHERE atttypid >= 16384 AND oprname = '=' AND oprleft = atttypid AND oprright = atttypid
                    HAVING count(*) > 0), '=')) AS equals
            FROM pg_attribute WHERE attrelid = t.oid AND attnum > 0 AND NOT attisdropped) a
        LEFT JOIN LATERAL (
            SELECT relname, indisunique, indisprimary FROM pg_index JOIN pg_class c ON c.oid = indexrelid
            WHERE indrelid = t.oid AND indisvalid AND starts_with(relname, $3) LIMIT 1) i ON true";
    let (ids, names): (Vec<_>, Vec<_>) =
        tables.iter().map(|(id, name)| (i64::from(id.0), qualified(name))).unzip();
    let parameters = [
        (&ids as _, Type::INT8_ARRAY),
        (&names as _, Type::TEXT_ARRAY),
        (&key::INDEX_PREFIX as _, Type::TEXT),
    ];
    let facts = |row: &tokio_postgres::Row| {
        let texts = |at: usize| row.get::<_, Option<Vec<String>>>(at).unwrap_or_default().into_iter();
        let types = row.get::<_, Option<Vec<u32>>>(2).unwrap_or_default().into_iter();
        let columns = types.zip(texts(3)).zip(texts(4));
        let columns = columns.map(|((type_oid, cast), equals)| ColumnFacts { type_oid, cast, equals });
        let index = row.get::<_, Option<String>>(5);
        let index = index.map(|name| IndexFacts { name, unique: row.get(6), primary: row.get(7) });
        (TableId(row.get::<_, i64>(0) as u32), Facts { columns: texts(1).zip(columns).collect(), index })
    };
    Ok(session.query(sql, &parameters).await?.iter().map(facts).collect())
}

/// The dialect in which these layouts are declared here, and those of their schemas that exist.
pub async fn surroundings(
    session: &mut Session,
    layouts: &[&Layout],
) -> Result<(Postgres, BTreeSet<String>)> {
    let sql = "SELECT current_setting('server_version_num')::int,
        ARRAY(SELECT format_type(oid, NULL) FROM pg_type
              WHERE cardinality($1) > 0 AND format_type(oid, NULL) = ANY ($1) AND typisdefined
                AND has_type_privilege(oid, 'USAGE') AND has_schema_privilege(typnamespace, 'USAGE')),
        ARRAY(SELECT nspname::text FROM pg_namespace WHERE nspname::text = ANY ($2))";
    let types: BTreeSet<_> =
        layouts.iter().flat_map(|layout| &layout.columns).filter_map(user_type).collect();
    let schemas: BTreeSet<_> = layouts.iter().map(|layout| layout.name.schema.as_str()).collect();
    let (types, schemas) = (Vec::from_iter(types), Vec::from_iter(schemas));
    let rows = session.query(sql, &[(&types, Type::TEXT_ARRAY), (&schemas, Type::TEXT_ARRAY)]).await?;
    let set = |at: usize| rows[0].get::<_, Vec<String>>(at).into_iter().collect();
    Ok((Postgres { version: rows[0].get(0), installed: set(1) }, set(2)))
}
