//! Places in the WAL, and which transactions a snapshot sees.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use wakelog_model::source::Mark;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Lsn(pub u64);

impl Lsn {
    pub fn mark(self) -> Mark {
        Mark(self.0, 0)
    }

    pub fn bytes_since(self, earlier: Lsn) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

impl FromStr for Lsn {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (high, low) = text.split_once('/').unwrap_or_default();
        Ok(Self(u64::from_str_radix(high, 16)? << 32 | u64::from_str_radix(low, 16)?))
    }
}

/// As `pg_current_snapshot()` gives it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    /// The first transaction that had not ended, after the last that had.
    end: u64,
    /// In order.
    running: Vec<u64>,
}

impl Snapshot {
    pub fn sees(&self, transaction: u64) -> bool {
        transaction < self.end && self.running.binary_search(&transaction).is_err()
    }

    /// Whether the catalog row with this `xmin` may have been written by `transaction`, by one of its
    /// subtransactions, or after it. A row so old that its ID seems to lie in the future was not.
    pub fn is_written_since(&self, xmin: u32, transaction: u64) -> bool {
        (transaction..self.end).contains(&self.widen(xmin))
    }

    /// The whole ID of a recent transaction, of which the WAL has only the low half.
    pub fn widen(&self, transaction: u32) -> u64 {
        self.end.wrapping_add_signed(i64::from(transaction.wrapping_sub(self.end as u32) as i32))
    }
}

impl FromStr for Snapshot {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut parts = text.split([':', ',']).skip(1);
        let end = parts.next().unwrap_or_default().parse()?;
        Ok(Self {
            end,
            running: parts.filter(|id| !id.is_empty()).map(str::parse).collect::<Result<_, _>>()?,
        })
    }
}
