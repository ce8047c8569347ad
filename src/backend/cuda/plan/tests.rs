use proptest::prelude::*;

use super::lists::{Counts, List};
use super::memory::{Demand, ListSpace, MemoryPlan};
use super::msm::{ADD_BLOCK, Addition, Size, Tuning, vector_bytes};
use super::sweep::PATTERN_BITS;
use crate::config::Config;
use crate::groth16::params::G1_BYTES;

const GIB: usize = 1 << 30;

fn tunings() -> impl Strategy<Value = [Tuning; 2]> {
    let (blocks, window) = ([1..600usize, 1..600usize], prop::option::of(1..26u32));
    let percent = prop_oneof![Just(100), 20..=80usize];
    (blocks, window, any::<Option<bool>>(), percent).prop_map(|(blocks, window, affine, percent)| {
        [48, 96].map(|field| Tuning {
            field,
            resident: blocks.map(|blocks| blocks * ADD_BLOCK),
            window,
            affine,
            tensor: false,
            affine_percent: if field == 48 { percent } else { 100 },
        })
    })
}

fn demand(domain: usize, variables: usize, in_b: usize, max_values: usize, tunings: [Tuning; 2]) -> Demand {
    Demand {
        domain,
        variables,
        max_values,
        points: Counts([domain, in_b, variables, variables]),
        tables: 3 * domain,
        twiddles: [16 * domain, domain],
        lane: 32 * max_values + 20 * variables.div_ceil(64),
        lanes: 3,
        channels: (12 << 20, 16),
        tunings,
        chunk: None,
        batch: None,
    }
}

fn demands() -> impl Strategy<Value = Demand> {
    let shares = (1..200usize, 0..=100usize, prop::sample::select(&[1usize, 2, 50, 100][..]));
    let settings = (prop::option::of(1..1usize << 24), prop::option::of(1..=32usize), 1..4usize);
    (0..28u32, shares, settings, tunings()).prop_map(|(log, (size, in_b, valued), (chunk, batch, lanes), tunings)| {
        let variables = (size << log).div_ceil(100);
        let plain = demand(1 << log, variables, variables * in_b / 100, variables * valued / 100, tunings);
        Demand { chunk, batch, lanes, ..plain }
    })
}

fn holds_an_msm(tuning: &Tuning, count: usize, live_percent: usize, bytes: usize) -> bool {
    let cut = tuning.cut(Size { live: count * live_percent / 100, ..Size::of(count) }, bytes);
    cut.passes.iter().flat_map(|(group, _)| group.clone()).eq(0..cut.windows.count())
        && cut.passes.iter().all(|(_, pass)| pass.bytes() <= bytes)
}

/// Whether the working space holds every step, with `percent` of the points that a step may have.
fn holds_every_step(demand: &Demand, plan: &MemoryPlan, percent: usize) -> bool {
    let (working, part) = (plan.choice.working, |count: usize| (count * percent).div_ceil(100));
    let in_h = plan.quotient.chunks[0].min(plan.choice.resident[List::H]).max(plan.quotient.chunks[1]);
    let lists = |group: usize| {
        let tuning = &demand.tunings[group];
        match plan.lists {
            ListSpace::Whole { chunk, rest, .. } => {
                let count = part(chunk.min([demand.variables, demand.points[List::B]][group]));
                holds_an_msm(tuning, count, 100, working - rest) && tuning.sum(count).bytes() <= working - rest
            }
            ListSpace::Swept(space) => {
                let count = part(space.chunk_bytes / (2 * tuning.field));
                holds_an_msm(tuning, count, 100, space.end - space.scalars - vector_bytes(count))
                    && tuning.patterns(count, space.pattern_bits).1.bytes() <= space.end - space.rest
                    && plan.choice.batch.unwrap().min(PATTERN_BITS) <= space.pattern_bits
                    && space.postponed_chunk.is_none_or(|chunk| {
                        holds_an_msm(&demand.tunings[0], part(chunk), 67, space.end - space.scalars)
                            && plan.vector <= space.buffers[0]
                            && plan.choice.vectors * plan.vector <= space.end
                            && space.witnesses + 32 * plan.choice.batch.unwrap() <= working
                    })
            }
        }
    };
    plan.choice.vectors * plan.vector <= working
        && holds_an_msm(&demand.tunings[0], part(in_h), 67, working - plan.quotient.rest)
        && lists(0)
        && lists(1)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn every_smaller_msm_fits_the_least_space(
        (most, count) in (0..28u32).prop_flat_map(|log| 1..=1usize << log).prop_flat_map(|most| (Just(most), 1..=most)),
        live_percent in 30..=100usize,
        tunings in tunings(),
    ) {
        for tuning in tunings {
            let bytes = tuning.least_bytes(most);
            prop_assert!(holds_an_msm(&tuning, count, live_percent, bytes) && tuning.sum(count).bytes() <= bytes);
        }
    }

    #[test]
    fn vectors_that_are_taken_together_fit(
        count in (0..25u32).prop_flat_map(|log| 1..=1usize << log),
        vectors in 1..=32usize,
        percent in 100..4000usize,
        tunings in tunings(),
    ) {
        for tuning in tunings {
            let bytes = (vector_bytes(count) + tuning.least_bytes(count)) * percent / 100;
            let taken = tuning.together(vectors, count, bytes, usize::MAX);
            let left = bytes - taken * vector_bytes(count);
            let cut = tuning.cut(Size { vectors: taken, ..Size::of(count) }, left);
            prop_assert!(taken <= vectors && cut.passes.iter().all(|(_, pass)| pass.bytes() <= left));
            prop_assert_eq!(tuning.together(vectors, count, bytes, 0), 1);
        }
    }

    #[test]
    fn no_plan_exceeds_its_cap(demand in demands(), share in 0..=1100usize, percent in 1..=100usize) {
        let (least, most) = (demand.plan(0).total, demand.plan(usize::MAX).total);
        prop_assert_eq!(demand.plan(least - 1).total, least, "the minimum that an error gives is the true one");
        let room = least + (most.max(least) - least) * share / 1000;
        let plan = demand.plan(room);
        let held = plan.choice.resident.bytes() + plan.choice.lanes * demand.lane + plan.choice.working + demand.tables;
        prop_assert!(held < plan.total && plan.total <= room, "{plan:?}");
        prop_assert!((1..=plan.choice.lanes).contains(&plan.choice.batch.unwrap_or(1)));
        prop_assert!(holds_every_step(&demand, &plan, percent) && holds_every_step(&demand, &plan, 100), "{plan:?}");
    }

    #[test]
    fn the_first_bytes_of_the_lists_are_a_fixed_point(counts in prop::array::uniform4(0..1000usize), bytes in 0..500_000usize) {
        let first = Counts(counts).first(bytes);
        prop_assert!(first.bytes() <= bytes && bytes.min(Counts(counts).bytes()) - first.bytes() < 64 * 192);
        prop_assert_eq!(Counts(counts).first(first.bytes()), first);
    }
}

/// An H100's.
fn card() -> [Tuning; 2] {
    [(48, 3), (96, 2)].map(|(field, blocks)| Tuning {
        field,
        resident: [132 * blocks * ADD_BLOCK; 2],
        window: None,
        affine: None,
        tensor: false,
        affine_percent: 100,
    })
}

/// What the engine offers under a cap, which is less the room for WinningPoSt.
fn under(demand: &Demand, cap_gib: usize) -> MemoryPlan {
    let room = cap_gib * GIB - (384 << 20);
    let plan = demand.plan(room);
    assert!(plan.total <= room, "{plan:?}");
    plan
}

#[test]
fn a_full_size_porep_batches_a_whole_proof_on_every_card() {
    let porep = demand(1 << 27, 130_170_221, 33_000_000, 1_700_000, card());
    let shape = |cap| {
        let choice = under(&porep, cap).choice;
        (choice.vectors, choice.resident[List::H] * G1_BYTES / GIB, choice.batch.map(|batch| batch >= 10))
    };
    assert_eq!([8, 10, 16].map(shape), [(1, 0, Some(true)), (2, 0, Some(true)), (2, 6, Some(true))]);
    assert_eq!([23, 48, 78].map(shape), [(2, 12, Some(true)), (3, 12, Some(true)), (3, 12, Some(true))]);
    assert_eq!(under(&porep, 78).streamed, 0);
    let postpones =
        |cap| matches!(under(&porep, cap).lists, ListSpace::Swept(space) if space.postponed_chunk.is_some());
    assert_eq!([10, 16, 21, 23, 31, 78].map(postpones), [false, false, true, true, true, false]);
    assert_eq!(under(&Demand { batch: Some(1), ..porep }, 78).choice.batch, None);
}

#[test]
fn a_full_size_poreps_witnesses_share_passes_on_every_card() {
    let porep = demand(1 << 27, 130_170_221, 33_000_000, 1_700_000, card());
    let together = |cap| {
        let plan = under(&porep, cap);
        let ListSpace::Swept(space) = plan.lists else { panic!("{plan:?}") };
        let bytes = space.end - space.scalars;
        [(0, 1_700_000), (1, 1_240_000)].map(|(group, count)| card()[group].together(10, count, bytes, usize::MAX))
    };
    assert_eq!([8, 22, 78].map(together), [[5, 5], [10, 10], [10, 10]]);
}

#[test]
fn a_full_size_window_post_fits_ten_gib() {
    let window = demand(1 << 27, 129_000_000, 91_900_000, 129_000_000, card());
    let shape = |cap| Some(under(&window, cap).choice).map(|choice| (choice.vectors, choice.lanes, choice.batch));
    assert_eq!([10, 22].map(shape), [Some((1, 1, Some(1))), Some((2, 1, Some(1)))]);
}

/// docs/performance.md counts its floors from this.
#[test]
fn an_h100_takes_a_poreps_quotient_in_eleven_windows() {
    assert_eq!(card()[0].cut(Size { live: 90_000_000, ..Size::of(1 << 27) }, 12 * GIB).windows.count(), 11);
}

#[test]
fn mixed_additions_take_twelve_windows_where_affine_ones_take_eleven() {
    let windows = |affine_percent| Tuning { affine_percent, ..card()[0] }.cut(Size::of(1 << 27), usize::MAX).windows;
    assert_eq!([100, 25].map(|percent| windows(percent).count()), [11, 12]);
}

#[test]
fn a_card_with_slower_memory_makes_fewer_affine_additions() {
    let way = |bytes_per_cycle| {
        let tuning = Tuning::new(48, Addition::Mixed, Some(bytes_per_cycle), &Config::default());
        let adding = Tuning { resident: card()[0].resident, ..tuning }.listed(300_000_000, 1).adding;
        (Addition::expected(Some(bytes_per_cycle)), (10 * adding.affine_runs() + adding.runs / 2) / adding.runs)
    };
    assert_eq!([13.0, 6.7, 3.2].map(way), [(Addition::Affine, 8), (Addition::Affine, 7), (Addition::Mixed, 3)]);
}
