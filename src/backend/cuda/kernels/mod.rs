//! The kernels that build.rs has compiled from cuda/.

pub mod curve;
pub mod subset;
pub mod witness;

use std::borrow::Cow;

/// One compiled source file.
#[derive(Clone)]
pub struct Image {
    /// The source's name, without `.cu`.
    pub name: &'static str,
    pub code: Cow<'static, [u8]>,
    pub kernels: &'static [&'static str],
}

macro_rules! image {
    ($name:literal: $($kernel:literal),+) => {
        Image {
            name: $name,
            code: Cow::Borrowed(include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".fatbin"))),
            kernels: &[$($kernel),+],
        }
    };
}

pub fn images() -> Vec<Image> {
    vec![
        image!("rows": "rows_short", "rows_long", "rows_short_scale", "rows_long_scale"),
        image!("ntt": "ntt_fill_table", "ntt_split", "ntt_split_short", "ntt_merge", "ntt_turn", "ntt_turn_short",
            "ntt_unwrap", "ntt_combine", "ntt_mirror"),
        image!("ntt_matrix": "ntt_matrix_split", "ntt_matrix_merge"),
        image!("select": "select_points"),
        image!("sweep": "sweep_patterns", "sweep_gather", "sweep_scalars"),
        image!("sort": "sort_recode", "sort_count", "sort_starts", "sort_coarse", "sort_fine"),
        image!("runs": "runs_begin", "runs_schedule"),
        image!("g1_add": "g1_add_runs", "g1_add_affine"),
        image!("g1": "g1_decode", "g1_fill_table", "g1_multiples", "g1_fold_pieces", "g1_weigh_buckets",
            "g1_join_stretches", "g1_to_jacobian", "g1_keep_patterns", "g1_fold_patterns"),
        image!("g1_fft": "g1_butterflies", "g1_quartets", "g1_scale"),
        image!("g2": "g2_add_runs", "g2_add_affine", "g2_decode", "g2_fill_table", "g2_multiples", "g2_fold_pieces",
            "g2_weigh_buckets", "g2_join_stretches", "g2_to_jacobian", "g2_keep_patterns", "g2_fold_patterns"),
    ]
}
