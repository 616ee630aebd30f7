//! The benchmarks: which workload, who takes part, and what wakelog is held to.

use super::contender::Contender::{self, *};
use super::workload::{self, Workload};

pub struct Benchmark {
    pub name: &'static str,
    pub title: &'static str,
    /// Takes the size, in percent of the full one.
    pub workload: fn(u64) -> Workload,
    pub phase: Phase,
    pub contenders: &'static [Contender],
    pub targets: &'static [(Contender, Target)],
}

/// The part of a workload that is timed.
#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    FirstCopy,
    /// Every contender has its first copy and its slot before the changes are made.
    Backlog,
}

pub enum Target {
    TimesAsFastAs(f64, Contender),
    PerSecond(f64),
    PerCpuSecond(f64),
    PeakMegabytes(f64),
}

pub const BENCHMARKS: &[Benchmark] = &[
    Benchmark {
        name: "copy",
        title: "the first copy of the orders, until queryable",
        workload: workload::orders,
        phase: Phase::FirstCopy,
        contenders: &[Lake, Delta, CopyLimit],
        targets: &[(Lake, Target::TimesAsFastAs(2.0, Delta)), (Lake, Target::PeakMegabytes(400.0))],
    },
    Benchmark {
        name: "changes",
        title: "a backlog of inserts, updates and deletes, until applied",
        workload: workload::orders,
        phase: Phase::Backlog,
        contenders: &[Lake, Subscription, Postgres, Debezium, DecodeLimit],
        targets: &[
            (Lake, Target::TimesAsFastAs(3.0, Subscription)),
            (Lake, Target::TimesAsFastAs(4.0, Debezium)),
            (Lake, Target::PeakMegabytes(400.0)),
            (Postgres, Target::TimesAsFastAs(1.5, Subscription)),
        ],
    },
    Benchmark {
        name: "snowflake",
        title: "the same backlog, from the log into a stand-in for Snowflake",
        workload: workload::orders,
        phase: Phase::Backlog,
        contenders: &[Snowflake, WritePandas],
        targets: &[
            (Snowflake, Target::PerCpuSecond(500_000.0)),
            (Snowflake, Target::TimesAsFastAs(2.0, WritePandas)),
        ],
    },
    Benchmark {
        name: "toast",
        title: "updates to rows with an untouched 10 kB value, until applied",
        workload: workload::toast,
        phase: Phase::Backlog,
        contenders: &[Lake, DecodeLimit],
        targets: &[(Lake, Target::PerSecond(20_000.0))],
    },
    Benchmark {
        name: "large-transaction",
        title: "one huge transaction, until applied",
        workload: workload::one_transaction,
        phase: Phase::Backlog,
        contenders: &[Lake],
        targets: &[(Lake, Target::PeakMegabytes(1000.0))],
    },
    Benchmark {
        name: "large-rows-copy",
        title: "the first copy of huge rows, until queryable",
        workload: workload::huge_rows,
        phase: Phase::FirstCopy,
        contenders: &[Lake, CopyLimit],
        targets: &[(Lake, Target::PeakMegabytes(1000.0))],
    },
    Benchmark {
        name: "large-rows-changes",
        title: "inserts and updates of huge rows, until applied",
        workload: workload::huge_rows,
        phase: Phase::Backlog,
        contenders: &[Lake, DecodeLimit],
        targets: &[(Lake, Target::PeakMegabytes(1000.0))],
    },
];
