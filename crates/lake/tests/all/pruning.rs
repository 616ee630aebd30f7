//! Readers skip files by their bounds, and must lose no row by it.

use wakelog_lake::{Bound, View};
use wakelog_model::Type;
use wakelog_model::layout::Mode;
use wakelog_testkit::Reader;
use wakelog_testkit::conformance::destination::Change::Insert;
use wakelog_testkit::conformance::destination::{Cell, Table, int, open, text};

use crate::fixture::TestLake;
use crate::outside;

#[tokio::test]
async fn filters_find_every_row_before_and_after_promotion() {
    let decimal = |precision| Type::Decimal { precision, scale: 2 };
    let long = |last: &str| format!("{}{last}", "é".repeat(50));
    let columns = [
        ("name", Type::Text),
        ("n", Type::Int32),
        ("small", decimal(5)),
        ("large", decimal(30)),
        ("day", Type::Date),
        ("moment", Type::TimestampTz),
        ("flag", Type::Bool),
        ("ratio", Type::Float64),
    ];
    let lake = TestLake::new(None);
    let (mut writer, mut table) = (open(&lake).await, Table::new(1, Mode::Merge, &columns, 1));
    let row = |name: &str, n: i32, ratio: f64| {
        let (flag, ratio) = (Cell::Bool(n > 0), Cell::Float(ratio.to_bits()));
        vec![text(name), int(n), int(n), int(i128::from(n) * 10_i128.pow(22)), int(n), int(n), flag, ratio]
    };
    for rows in [
        vec![row(&long("a"), -300, 1.0), row(&long("z"), -128, f64::NAN)],
        vec![row("m", 128, 2.0), row(&"\u{10FFFF}".repeat(40), 255, 3.0)],
        vec![[vec![text("")], vec![Cell::Null; 7]].concat()],
    ] {
        writer.commit(vec![table.load(vec![Insert(rows)])]).await.unwrap();
    }
    let view = View::open(&lake.store()).await.unwrap().table(&table.layout.name).await.unwrap().unwrap();
    let large = table.column("large").id;
    let [low, high] = [-300, -128].map(|n| Bound::Number(n * 10_i128.pow(22)));
    assert_eq!(view.files[0].bounds(large), Some(&(low, high)));
    assert_eq!((view.files[2].bounds(large), view.files[2].nulls(large)), (None, Some(1)));

    for is_promoted in [false, true] {
        if is_promoted {
            table.widen("n", Type::Int64);
            table.widen("small", decimal(20));
            writer.commit(vec![table.load(vec![])]).await.unwrap();
        }
        for (filter, rows) in [
            (format!("name = '{}'", long("z")), 1),
            (format!("name > '{}'", long("b")), 2),
            (format!("name = '{}'", "\u{10FFFF}".repeat(40)), 1),
            ("name = ''".into(), 1),
            ("n = -128".into(), 1),
            ("n >= 255".into(), 1),
            ("n is null".into(), 1),
            ("small < -1.28".into(), 1),
            ("small = 1.28".into(), 1),
            ("large <= -12800000000000000000000.00".into(), 2),
            ("day = '1970-09-13'".into(), 1),
            ("moment < '1970-01-01T00:00:00+00:00'".into(), 2),
            ("flag = true".into(), 2),
            ("ratio != 1.0 and n < 0".into(), 1),
        ] {
            for reader in Reader::ALL {
                let found = outside::read(reader, &lake.folder(&table.layout.name), &filter).num_rows();
                assert_eq!(found, rows, "{reader:?} where {filter}, promoted: {is_promoted}");
            }
        }
    }
}
