//! Loads whose layout differs from the stored one.

use wakelog_model::layout::Mode;
use wakelog_model::{TableName, Type};

use super::Cell::{List, Null};
use super::Change::{Clear, Delete, Insert, Upsert};
use super::cell::float;
use super::{Fixture, MODES, Table, deliver, int, open, row, text};

pub async fn columns_are_added_and_dropped(fixture: &dyn Fixture) {
    let mut writer = open(fixture).await;
    for (id, mode) in (1..).zip(MODES) {
        let mut table = Table::simple(id, mode);
        deliver(fixture, &mut *writer, &mut table, vec![Insert(vec![row(1, "old")])]).await;
        table.add_column("size", Type::Int32);
        deliver(fixture, &mut *writer, &mut table, vec![Insert(vec![vec![int(2), text("b"), int(7)]])]).await;
        // The same name and type again, in one load: the old values must not come back.
        table.drop_column("note");
        table.add_column("note", Type::Text);
        deliver(fixture, &mut *writer, &mut table, vec![Insert(vec![vec![int(3), int(8), text("c")]])]).await;
        table.drop_column("size");
        deliver(fixture, &mut *writer, &mut table, vec![]).await;
        table.add_column("size", Type::Date);
        deliver(fixture, &mut *writer, &mut table, vec![]).await;
    }
}

pub async fn renamed_columns_keep_their_values(fixture: &dyn Fixture) {
    let mut writer = open(fixture).await;
    for (id, mode) in (1..).zip(MODES) {
        let mut table = Table::new(id, mode, &[("id", Type::Int32), ("a", Type::Text), ("b", Type::Text)], 1);
        let row = |id: i32| vec![int(id), text("was a"), text("was b")];
        deliver(fixture, &mut *writer, &mut table, vec![Insert(vec![row(1), row(2)])]).await;

        table.column("a").name = "swapping".into();
        table.column("b").name = "a".into();
        table.column("swapping").name = "b".into();
        table.column("id").name = "number".into();
        table.widen("number", Type::Int64);
        let change = if mode == Mode::Append { Insert } else { Upsert };
        deliver(fixture, &mut *writer, &mut table, vec![change(vec![row(2), row(3)])]).await;

        // One takes a dropped column's name, and a new one takes its own.
        table.drop_column("a");
        table.column("b").name = "a".into();
        table.add_column("b", Type::Text);
        deliver(fixture, &mut *writer, &mut table, vec![change(vec![row(3)])]).await;
    }
}

pub async fn types_are_promoted(fixture: &dyn Fixture) {
    let mut writer = open(fixture).await;
    let decimal = |precision| Type::Decimal { precision, scale: 2 };
    let list = |element| Type::List(Box::new(element));
    for (id, mode) in (1..).zip(MODES) {
        let narrow = [Type::Int32, Type::Int16, Type::Float32, decimal(5), list(Type::Int32)];
        let wide = [Type::Int64, Type::Int32, Type::Float64, decimal(30), list(Type::Int64)];
        let names = ["id", "small", "ratio", "total", "sizes"];
        let mut table = Table::new(id, mode, &names.into_iter().zip(narrow).collect::<Vec<_>>(), 1);
        let old =
            |id: i32| vec![int(id), int(i16::MIN), float(0.1_f32), int(-99_999), List(vec![int(1), Null])];
        deliver(fixture, &mut *writer, &mut table, vec![Insert(vec![old(-1), old(2), old(3)])]).await;

        names.into_iter().zip(wide).for_each(|(name, ty)| table.widen(name, ty));
        let new = |id: i64| {
            vec![int(id), int(i32::MAX), float(0.1), int(10_i128.pow(29)), List(vec![int(i64::MAX)])]
        };
        let changes = match mode {
            Mode::Append => vec![Insert(vec![new(i64::MAX)])],
            _ => vec![Upsert(vec![new(-1), new(i64::MAX)]), Delete(vec![vec![int(2)]])],
        };
        deliver(fixture, &mut *writer, &mut table, changes).await;
    }
}

/// The widenings that [`Type::fits_in`] allows beyond [`Type::promotes_to`].
pub async fn types_widen_to_another_form(fixture: &dyn Fixture) {
    let mut writer = open(fixture).await;
    let decimal = |precision, scale| Type::Decimal { precision, scale };
    for (id, mode) in (1..).zip(MODES) {
        let columns = [("id", Type::Int32), ("a", decimal(5, 2)), ("b", decimal(5, 2)), ("c", Type::Int64)];
        let mut table = Table::new(id, mode, &columns, 1);
        let old = |id: i32| vec![int(id), int(-12_345), int(125), int(i64::MIN)];
        deliver(fixture, &mut *writer, &mut table, vec![Insert(vec![old(1), old(2)])]).await;

        table.widen("id", decimal(12, 1));
        table.widen("a", decimal(10, 4));
        table.widen("b", Type::Numeric);
        table.widen("c", Type::Numeric);
        let change = if mode == Mode::Append { Insert } else { Upsert };
        let new = vec![int(20), int(1), text("0.001"), text("1".repeat(50))];
        deliver(fixture, &mut *writer, &mut table, vec![change(vec![new])]).await;
    }
}

pub async fn tables_are_renamed(fixture: &dyn Fixture) {
    let mut writer = open(fixture).await;
    for (id, mode) in (1..).zip(MODES) {
        let mut table = Table::simple(id, mode);
        let first = table.layout.name.clone();
        deliver(fixture, &mut *writer, &mut table, vec![Insert(vec![row(0, "a")])]).await;
        let names =
            [TableName::new("shop", format!("new_{id}")), TableName::new("moved", format!("far_{id}"))];
        for (key, name) in (1..).zip(names) {
            let before = table.layout.clone();
            table.layout.name = name;
            deliver(fixture, &mut *writer, &mut table, vec![Insert(vec![row(key, "b")])]).await;
            assert!(fixture.read(&before).await.is_none(), "{} is still there", before.name);
        }
        let mut heir = Table::simple(id + 10, mode);
        heir.layout.name = first;
        deliver(fixture, &mut *writer, &mut heir, vec![Insert(vec![row(9, "heir")])]).await;
        writer = open(fixture).await;
        table.assert_delivered(fixture, &mut *writer).await;
    }
}

pub async fn the_key_changes_with_a_clear(fixture: &dyn Fixture) {
    let mut writer = open(fixture).await;
    for (id, mode) in [(1, Mode::Merge), (2, Mode::SoftDelete)] {
        let mut table = Table::simple(id, mode);
        // The old rows repeat the new key and have NULL in it, and the new rows do so with the old key.
        let old = vec![row(1, "x"), row(2, "x"), row(3, "y"), row(4, "y"), vec![int(5), Null]];
        deliver(fixture, &mut *writer, &mut table, vec![Insert(old)]).await;
        table.layout.key = vec![table.column("note").id];
        let new = Upsert(vec![row(1, "x"), row(1, "z"), vec![Null, text("w")]]);
        deliver(fixture, &mut *writer, &mut table, vec![Clear, new]).await;
        let later = vec![Upsert(vec![row(7, "y")]), Delete(vec![vec![text("z")]])];
        deliver(fixture, &mut *writer, &mut table, later).await;

        table.drop_column("note");
        table.layout.key = vec![table.add_column("code", Type::Int32)];
        let new = Upsert(vec![vec![int(1), int(10)], vec![int(1), int(11)]]);
        deliver(fixture, &mut *writer, &mut table, vec![Clear, new, Delete(vec![vec![int(10)]])]).await;
    }
}

pub async fn history_outlives_a_key_and_a_column(fixture: &dyn Fixture) {
    let (mut writer, mut table) = (open(fixture).await, Table::simple(1, Mode::Append));
    deliver(fixture, &mut *writer, &mut table, vec![Insert(vec![row(1, "a"), row(2, "a")])]).await;
    table.layout.key = vec![table.column("note").id];
    deliver(fixture, &mut *writer, &mut table, vec![Insert(vec![row(2, "b")])]).await;
    table.layout.retired = vec![table.column("id").id];
    deliver(fixture, &mut *writer, &mut table, vec![Insert(vec![vec![Null, text("c")]])]).await;
}
