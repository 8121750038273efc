//! The skeletons for tensor cores, in words.

use super::{AttentionTiles, BATCH, COLUMN, HEAD, ProductTiles, ROW, SUMMED, SharedTile, Split};
use crate::analysis::loops::Nest;
use crate::schedule::AccessReport;
use crate::schedule::cuda::Size;

fn extent(nest: &Nest, axis: usize) -> String {
    Size::shown(&nest.axes[axis].extent).to_string()
}

impl Split {
    fn words(&self) -> String {
        if self.parts.is(1) { String::new() } else { format!(", split over {} blocks", Size::shown(&self.parts)) }
    }
}

impl AttentionTiles {
    pub fn tiling(&self, nest: &Nest) -> String {
        let [batch, rows, keys, head, columns] = [BATCH, ROW, SUMMED, HEAD, COLUMN].map(|axis| extent(nest, axis));
        let skipped = if self.end_of_keys.is_some() { "; masked keys at the end are skipped" } else { "" };
        format!(
            "{batch} times {rows} queries of {head} on {keys} keys{}, with values of {columns}; \
             tiles of {} queries meet {} keys at once{skipped}",
            self.split.words(),
            self.shape.rows(),
            self.shape.chunk
        )
    }

    pub fn accesses(&self) -> Vec<AccessReport> {
        let masks = self.masks.iter().map(|(_, tile)| tile);
        [&self.queries, &self.keys, &self.values].into_iter().chain(masks).map(SharedTile::access).collect()
    }
}

impl SharedTile {
    fn access(&self) -> AccessReport {
        let copies = if self.width > 1 { "vectors" } else { "single elements" };
        let reason = format!("warps read it from shared memory, where it is copied in {copies}");
        AccessReport { arg: self.arg, class: "contiguous", strategy: "simt", method: "tile", reason }
    }
}

impl ProductTiles {
    pub fn tiling(&self, nest: &Nest) -> String {
        let [batch, rows, columns, depth] = [BATCH, ROW, COLUMN, SUMMED].map(|axis| extent(nest, axis));
        format!(
            "{batch} times {rows} x {columns} sums, {depth} deep{}; products: {}; tiles of {} x {}; warps to each sum: {}",
            self.split.words(),
            self.sums.len(),
            self.shape.rows(),
            self.shape.columns(),
            self.shape.team
        )
    }
}
