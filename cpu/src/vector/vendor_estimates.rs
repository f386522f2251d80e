//! `rcpps` and `rsqrtps`, whose bits each vendor chooses, as tables that a recording can carry.
//!
//! A table holds the results for operands from 1 to 2, or for a root from 1 to 4. Other exponents
//! only scale them. The host's tables are measured when they are first needed.

use super::host;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const FRACTION_BITS: u32 = 23;
const ONE: u32 = 0x3f80_0000;
const SIGN: u32 = 1 << 31;
const INFINITY: u32 = 0x7f80_0000;
const QUIET: u32 = 1 << 22;

static IS_PORTABLE: AtomicBool = AtomicBool::new(false);
static TABLES: [OnceLock<Table>; 2] = [const { OnceLock::new() }; 2];

/// Has this process use the estimates that are the same on every host.
pub fn use_portable() {
    IS_PORTABLE.store(true, Relaxed);
}

/// Has this process use another processor's table in place of the host's.
pub fn install(table: Table) {
    TABLES[usize::from(table.root)].get_or_init(|| table);
}

/// The table in force, or `None` for the portable estimates.
pub fn table(root: bool) -> Option<&'static Table> {
    (!IS_PORTABLE.load(Relaxed)).then(|| TABLES[usize::from(root)].get_or_init(|| Table::measure(root)))
}

/// The table, if this process has needed it.
pub fn table_in_use(root: bool) -> Option<&'static Table> {
    TABLES[usize::from(root)].get()
}

pub struct Table {
    root: bool,
    results: Vec<u32>,
}

/// How many bits tell the operands of a table apart.
fn position_bits(root: bool) -> u32 {
    FRACTION_BITS + u32::from(root)
}

impl Table {
    /// `None` unless there is a power of two of `results`, each near the range from a half to one.
    pub fn new(root: bool, results: Vec<u32>) -> Option<Table> {
        let fits = results.len().is_power_of_two() && results.len() <= 1 << position_bits(root);
        let is_plausible = |&result: &u32| (0.49..1.01).contains(&f32::from_bits(result));
        (fits && results.iter().all(is_plausible)).then_some(Table { root, results })
    }

    /// Tries every operand, eight at a time, to find how many of its low bits the host ignores.
    fn measure(root: bool) -> Table {
        let operands = ONE..ONE + (1 << position_bits(root));
        let steps = host::estimate_steps(root, operands.clone()) | 1 << position_bits(root);
        let sampled = operands.step_by(1 << steps.trailing_zeros());
        Table { root, results: sampled.map(|operand| host::estimate(root, operand)).collect() }
    }

    pub fn results(&self) -> &[u32] {
        &self.results
    }

    pub fn ignored_bits(&self) -> u32 {
        position_bits(self.root) - self.results.len().ilog2()
    }

    /// Denormal operands and results count as zero.
    pub fn estimate(&self, operand: u32) -> u32 {
        let (sign, magnitude) = (operand & SIGN, operand & !SIGN);
        match magnitude {
            _ if magnitude > INFINITY => return operand | QUIET,
            ..0x80_0000 => return sign | INFINITY,
            _ if self.root && sign != 0 => return SIGN | INFINITY | QUIET,
            INFINITY => return sign,
            _ => {}
        }
        let (distance, bits) = (magnitude as i32 - ONE as i32, position_bits(self.root));
        let unscaled = self.results[(distance as usize & ((1 << bits) - 1)) >> self.ignored_bits()];
        let scaled = unscaled as i32 - (distance >> bits << FRACTION_BITS);
        sign | if scaled >> FRACTION_BITS > 0 { scaled as u32 } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_measured_tables_give_the_hosts_results() {
        for root in [false, true] {
            let table = Table::new(root, Table::measure(root).results).unwrap();
            let edges = (0..512u32)
                .flat_map(|top| (-8192..8192).map(move |near| (top << 23).wrapping_add_signed(near)));
            for operand in (0..=u32::MAX).step_by(509).chain(edges) {
                assert_eq!(table.estimate(operand), host::estimate(root, operand), "{root} {operand:#x}");
            }
        }
    }
}
