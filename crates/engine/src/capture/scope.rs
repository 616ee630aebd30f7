use std::collections::BTreeMap;

use parking_lot::RwLock;
use wakelog_config::{Selection, SourceRule};
use wakelog_log::{Presence, State, Table};
use wakelog_model::TableName;
use wakelog_model::source::{Scope, TableIdentity, Wanted};

use crate::orders::Orders;

/// The configured tables, followed through renames, less those that were removed.
pub(crate) struct TableScope {
    selection: Selection<SourceRule>,
    names: RwLock<BTreeMap<TableIdentity, Vec<TableName>>>,
    removed: Vec<(TableIdentity, TableName)>,
}

impl TableScope {
    pub fn new(
        source: &str,
        selection: Selection<SourceRule>,
        state: Option<&State>,
        orders: &Orders,
    ) -> Self {
        let tables = || state.into_iter().flat_map(|state| state.tables.values()).map(|entry| &entry.table);
        let removed = tables().filter(|table| orders.own(source, table.id).removed);
        let removed = removed.map(|table| (table.source.identity.clone(), table.name().clone())).collect();
        let scope = Self { selection, names: RwLock::default(), removed };
        tables().filter(|table| table.presence != Presence::Dropped).for_each(|table| scope.learn(table));
        scope
    }

    pub fn learn(&self, table: &Table) {
        let names = table.former_names.iter().chain([table.name()]).cloned().collect();
        self.names.write().insert(table.source.identity.clone(), names);
    }
}

impl Scope for TableScope {
    fn wants(&self, identity: &TableIdentity, name: &TableName) -> Wanted {
        if self.removed.iter().any(|removed| removed.0 == *identity || removed.1 == *name) {
            return Wanted::No;
        }
        self.selection.wants(name, self.names.read().get(identity).map_or(&[], Vec::as_slice))
    }

    fn hides_columns(&self, identity: &TableIdentity, name: &TableName) -> bool {
        let names = self.names.read();
        let mut entries = self.selection.matching(name, names.get(identity).map_or(&[], Vec::as_slice));
        entries.any(|entry| !entry.rule.exclude.is_empty() || !entry.rule.hash.is_empty())
    }
}
