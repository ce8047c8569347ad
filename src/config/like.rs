//! The cards that another card can imitate, or that `doctor` can plan for.

use std::ffi::OsStr;

use super::value::{Spelling, word};

/// A model's figures, from NVIDIA's data sheets. Its free memory is an estimate of what the driver and a context leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Like {
    pub name: &'static str,
    pub total_mib: u64,
    pub free_mib: u64,
    pub multiprocessors: usize,
    /// The boost clock.
    pub megahertz: u64,
    pub memory_gb_per_second: u64,
    /// What a copy reaches in each direction.
    pub bus_gb_per_second: u64,
}

const fn model(name: &'static str, [total_mib, free_mib]: [u64; 2], multiprocessors: usize, speeds: [u64; 3]) -> Like {
    let [megahertz, memory_gb_per_second, bus_gb_per_second] = speeds;
    Like { name, total_mib, free_mib, multiprocessors, megahertz, memory_gb_per_second, bus_gb_per_second }
}

const MODELS: [Like; 5] = [
    model("rtx3080", [10_240, 9_648], 68, [1710, 760, 24]),
    model("rtx3090", [24_576, 23_900], 82, [1695, 936, 24]),
    model("rtx4090", [24_564, 23_700], 128, [2520, 1008, 24]),
    model("rtx5090", [32_607, 31_600], 170, [2410, 1792, 48]),
    model("a5000", [24_564, 23_900], 64, [1695, 768, 24]),
];
/// After a model's name, this puts it in a slot of PCIe 3.
const SLOW_BUS: (&str, u64) = (",pcie3", 12);

impl Like {
    /// The shared memory of each one's multiprocessors. A block can have 1 KiB less.
    #[cfg(feature = "cuda")]
    pub const SHARED_BYTES: usize = 100 << 10;

    /// The bytes that its memory moves for each multiprocessor in one of their cycles.
    pub fn bytes_per_cycle(&self) -> f64 {
        self.memory_gb_per_second as f64 * 1000.0 / (self.megahertz * self.multiprocessors as u64) as f64
    }
}

/// A model, perhaps in a slow slot.
pub(super) fn spelling() -> Spelling<Like> {
    let read = |text: &OsStr| {
        let text = word(text)?.replace(' ', "");
        let (name, bus) = text.strip_suffix(SLOW_BUS.0).map_or((&*text, None), |name| (name, Some(SLOW_BUS.1)));
        let model = MODELS.into_iter().find(|model| model.name == name)?;
        Some(Like { bus_gb_per_second: bus.unwrap_or(model.bus_gb_per_second), ..model })
    };
    let wanted = format!("{}, each with or without `{}`", MODELS.map(|model| model.name).join(" or "), SLOW_BUS.0);
    let slot = |like: &Like| if like.bus_gb_per_second == SLOW_BUS.1 { SLOW_BUS.0 } else { "" };
    Spelling::new(wanted, read, move |like| format!("{}{}", like.name, slot(like)))
}
