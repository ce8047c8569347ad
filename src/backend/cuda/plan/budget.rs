//! How much of a card the engine may take. docs/small-cards.md derives these sizes.

/// What is left for the driver, which takes memory for kernels' stacks and rounds each buffer up.
pub const DRIVER_BYTES: u64 = 256 << 20;
/// What a host's own GPU task takes: Curio's or Lotus's TreeRC, or a Snap's encoding.
const HOST_TASK_BYTES: u64 = 2 << 30;
/// The smallest plan of the largest circuit, WindowPoSt, with WinningPoSt beside it.
const LEAST_BYTES: u64 = 9216 << 20;

/// A card's memory for keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    pub bytes: u64,
    /// Whether it includes what the host's tasks need.
    pub is_borrowed: bool,
}

impl Budget {
    /// For one of `sharers` backends on a card with `free` bytes. A `cap` is the operator's word, and stands.
    pub fn new(free: u64, sharers: u64, cap: Option<u64>, beside_host: bool) -> Self {
        let share = |reserve: u64| free.saturating_sub(DRIVER_BYTES + reserve) / sharers;
        match cap {
            None if beside_host && share(HOST_TASK_BYTES) >= LEAST_BYTES => {
                Self { bytes: share(HOST_TASK_BYTES), is_borrowed: false }
            }
            None => Self { bytes: share(0), is_borrowed: beside_host },
            Some(cap) => Self { bytes: share(0).min(cap), is_borrowed: false },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_gets_room_on_a_large_card_and_lends_a_small_one() {
        let budget = |free: u64, cap, beside_host| {
            let Budget { bytes, is_borrowed } = Budget::new(free << 20, 1, cap, beside_host);
            (bytes >> 20, is_borrowed)
        };
        assert_eq!([budget(24_000, None, true), budget(9648, None, true)], [(21_696, false), (9392, true)]);
        assert_eq!([budget(24_000, None, false), budget(24_000, Some(u64::MAX), true)], [(23_744, false); 2]);
        assert_eq!(
            [budget(9648, Some(u64::MAX), true), budget(9648, Some(1 << 30), true)],
            [(9392, false), (1024, false)]
        );
    }
}
