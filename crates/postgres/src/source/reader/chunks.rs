//! Divides a table by page. A row that no change touches stays on its page until its file is replaced.
//!
//! A chunk of a partitioned table is the same range of pages in every partition, read through the
//! table itself, so that it needs no grant on any partition.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use wakelog_model::source::{Mark, Plan};
use wakelog_model::{Error, Result};

use crate::connect::Row;

const CHUNK_BYTES: u64 = 48 << 20;
/// A guess at how much values that are stored out of line were compressed.
const TOAST_EXPANSION: u64 = 3;

pub struct Leaf {
    file: u32,
    bytes: u64,
    toast_bytes: u64,
    page_bytes: u64,
    rows_per_page: Option<f64>,
}

impl Leaf {
    pub fn read(row: &Row) -> Result<Self> {
        Ok(Self {
            file: row.get(0)?,
            bytes: row.get(1)?,
            toast_bytes: row.get(2)?,
            page_bytes: row.get(3)?,
            rows_per_page: row.get(4).ok(),
        })
    }

    fn pages(&self) -> u64 {
        self.bytes / self.page_bytes
    }
}

/// The content of [`Plan::detail`].
#[derive(Serialize, Deserialize)]
pub struct Chunks {
    /// Each partition's file and its number of pages.
    files: Vec<(u32, u64)>,
    pages_per_chunk: u64,
}

impl Chunks {
    pub fn plan(leaves: &[Leaf], columns: usize, after: Mark) -> Result<Plan> {
        let pages: u64 = leaves.iter().map(Leaf::pages).sum();
        let bytes: u64 = leaves.iter().map(|leaf| leaf.bytes + leaf.toast_bytes * TOAST_EXPANSION).sum();
        let chunks = bytes.div_ceil(CHUNK_BYTES).clamp(1, pages.max(1));
        let pages_per_chunk = pages.div_ceil(chunks).max(1);
        let rows = |leaf: &Leaf| match leaf.rows_per_page {
            Some(rows) => (rows * leaf.pages() as f64).round() as u64,
            None => leaf.bytes / (28 + 12 * columns as u64),
        };
        let detail =
            Self { files: leaves.iter().map(|leaf| (leaf.file, leaf.pages())).collect(), pages_per_chunk };
        Ok(Plan {
            chunks: pages.div_ceil(pages_per_chunk).max(1) as u32,
            after,
            estimated_rows: leaves.iter().map(rows).sum(),
            detail: serde_json::to_value(detail).map_err(Error::internal)?,
        })
    }

    pub fn of(plan: &Plan) -> Result<Self> {
        Self::deserialize(&plan.detail).map_err(Error::internal)
    }

    /// `None` if a file that was planned for is not among `files`. A new partition's rows are streamed.
    pub fn condition(&self, chunk: u32, files: &[u32]) -> Option<String> {
        let files: HashSet<_> = files.iter().collect();
        let pages: u64 = self.files.iter().map(|(_, pages)| pages).sum();
        // The table may have grown between the plan and the start of reading.
        let end = match u64::from(chunk + 1) * self.pages_per_chunk >= pages {
            true => String::new(),
            false => format!(" AND t.ctid < '({},0)'", self.first_page(chunk + 1)),
        };
        let start = self.first_page(chunk);
        self.files
            .iter()
            .all(|(file, _)| files.contains(file))
            .then(|| format!("t.ctid >= '({start},0)'{end}"))
    }

    /// The lowest page number below which the partitions together have the earlier chunks' pages.
    fn first_page(&self, chunk: u32) -> u64 {
        let before = u64::from(chunk) * self.pages_per_chunk;
        let (mut low, mut high) = (0, self.files.iter().map(|(_, pages)| *pages).max().unwrap_or(0));
        while low < high {
            let middle = low.midpoint(high);
            match self.files.iter().map(|(_, pages)| middle.min(*pages)).sum::<u64>() >= before {
                true => high = middle,
                false => low = middle + 1,
            }
        }
        low
    }
}
