//! The sizes of the twenty circuits, so that `doctor` can plan for them without compiling any.

use super::kind::{Kind, SectorSize};
use super::{porep, snap};
use crate::r1cs::compiled::{Shape, Sizes};

/// Rows, inputs, private variables, the variables in A and in B, the matrices on a card, and the circuit on the host.
type Row = [usize; 7];

/// In the order of [`Kind::ALL`] and [`SectorSize::ALL`].
#[rustfmt::skip]
const TABLE: [[Row; 5]; 4] = [
    [
        [2_687_961, 40, 2_685_673, 2_674_948, 685_522, 47_543_394, 60_998_444],
        [3_844_969, 40, 3_842_449, 3_815_036, 1_011_290, 68_805_686, 87_550_076],
        [4_423_473, 40, 4_420_837, 4_385_080, 1_174_174, 79_436_833, 100_825_892],
        [130_278_869, 328, 130_169_893, 129_753_620, 33_112_282, 254_999_326, 327_782_966],
        [131_186_177, 328, 131_076_643, 130_637_870, 33_386_944, 256_923_653, 330_138_482],
    ],
    [
        [1_705_044, 5, 1_703_569, 1_697_194, 444_404, 15_897_202, 20_428_314],
        [10_007_508, 5, 9_998_039, 9_981_020, 2_567_922, 216_897_352, 279_560_002],
        [57_450_484, 5, 57_401_314, 57_212_322, 14_916_880, 226_732_444, 292_089_610],
        [81_049_504, 5, 80_978_488, 80_743_586, 20_983_608, 236_305_460, 304_378_006],
        [85_006_106, 5, 84_931_220, 84_682_730, 22_012_684, 237_898_761, 306_424_114],
    ],
    [
        [21_889, 23, 22_128, 16_793, 16_029, 814_182, 762_418],
        [64_289, 23, 65_088, 49_353, 47_149, 2_335_119, 2_182_402],
        [85_489, 23, 86_568, 65_633, 62_709, 3_095_587, 2_892_394],
        [125_305_057, 25_840, 126_902_376, 96_205_645, 91_925_767, 4_514_829, 4_283_016],
        [129_913_201, 25_301, 131_500_200, 99_649_801, 95_413_201, 4_723_114, 4_476_438],
    ],
    [
        [90_883, 133, 91_674, 69_433, 66_793, 133_243, 126_228],
        [230_803, 133, 233_442, 176_881, 169_489, 285_682, 268_572],
        [300_763, 133, 304_326, 230_605, 220_837, 361_902, 339_744],
        [370_723, 133, 375_210, 284_329, 272_185, 438_121, 410_916],
        [391_447, 133, 396_000, 299_971, 287_695, 460_354, 431_708],
    ],
];

/// A circuit's sizes, and the bytes of its compiled form.
pub fn sizes(kind: Kind, size: SectorSize) -> (Sizes, u64) {
    let [rows, inputs, aux, in_a, in_b, matrix_bytes, heap_bytes] = TABLE[kind as usize][size as usize];
    (Sizes { shape: Shape { rows, inputs, aux }, in_a, in_b, matrix_bytes }, heap_bytes as u64)
}

/// Of an interactive PoRep or a Snap. A PoSt is counted by the partition.
pub fn partitions(kind: Kind, size: SectorSize) -> usize {
    match kind {
        Kind::PoRep => porep::Scheme::new(size.seal_type()).partitions(),
        Kind::Snap => snap::Scheme::new(size).params.partition_count,
        Kind::Window | Kind::Winning => 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::filecoin::circuit;
    use crate::groth16::check::list_lengths;
    use crate::sys::progress::silent;

    fn compiled(kind: Kind, size: SectorSize) -> Row {
        let circuit = circuit(kind, size, "".as_ref()).compile(&silent).unwrap();
        let (Shape { rows, inputs, aux }, [_, _, in_a, in_b, _]) = (circuit.shape, list_lengths(&circuit));
        [rows, inputs, aux, in_a, in_b, circuit.matrix_bytes(), circuit.heap_bytes() as usize]
    }

    #[test]
    fn the_table_has_a_real_window_post() {
        assert_eq!(compiled(Kind::Window, SectorSize::GiB32), TABLE[2][3]);
    }

    #[test]
    #[ignore = "slow: compiles all twenty circuits"]
    fn the_table_has_every_circuit() {
        let of_kind = |&kind: &Kind| SectorSize::ALL.iter().map(|&size| compiled(kind, size)).collect::<Vec<_>>();
        assert_eq!(Kind::ALL.iter().map(of_kind).collect::<Vec<_>>(), TABLE);
    }
}
