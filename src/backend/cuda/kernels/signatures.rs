// Every kernel's parameters, and the structs among them, under their names in cuda/, where they are explained.
//
// This file is read twice: by mod.rs, which makes a function of each kernel, and by cuda/build.rs, which has nvcc check
// each against its source. A kernel with `<G>` exists once for each group.

structs! {
    // witness.cuh
    #[derive(bytemuck::NoUninit)]
    struct Witness { planes: DevicePtr<Planes>, ranks: DevicePtr<u32>, values: DevicePtr<Fr>, stored: u32, period: u32 }
    // values.cuh
    #[derive(Default)]
    struct Values { full: Option<DevicePtr<Fr>>, codes: Option<DevicePtr<u8>> }
    // rows.cu
    struct Block {
        starts: DevicePtr<u32>, terms: DevicePtr<Pair>, instances: DevicePtr<Instance>, imports: DevicePtr<u32>,
        coefficients: DevicePtr<Fr>, own: u32, instance_count: u32
    }
    #[derive(bytemuck::NoUninit)]
    struct Instance { first_row: u32, first_variable: u32, first_import: u32 }
    struct Scale { out: DevicePtr<Fr>, less: Option<DevicePtr<u32>>, plus: Option<DevicePtr<Fr>> }
    // ntt.cu
    struct Pass {
        twiddles: DevicePtr<Fr>, spread: DevicePtr<Fr>, log_size: u32, low: u32, stages: u32, table_bits: u32,
        spread_from: u32, spread_count: u32
    }
    #[derive(Default)]
    struct Finish { times: Values, less: Option<DevicePtr<u32>>, plus: Option<DevicePtr<Fr>> }
    struct Packed { values: DevicePtr<Fr>, groups: Option<DevicePtr<Pair>> }
    // select.cu and sweep.cu
    struct Members { present: DevicePtr<u64>, ranks: DevicePtr<u32>, first_word: u32, end: u32 }
    struct Subset { bits: DevicePtr<u64>, ranks: DevicePtr<u32>, first: u32, end: u32, first_rank: u32 }
    // windows.cuh and sort.cu
    struct WindowGroup { windows: Windows, first: u32, period: u32 }
    struct Digits { words: DevicePtr<u32>, points: Option<DevicePtr<u32>>, count: u32, group: WindowGroup, fine_bits: u32 }
    struct Binned { entries: DevicePtr<u32>, buckets: DevicePtr<u16> }
    // runs.cuh
    struct Runs {
        entries: DevicePtr<u32>, offsets: DevicePtr<u32>, first_buckets: DevicePtr<u32>, buckets: u32, count: u32, interleaved: u32
    }
    struct Progress { cursors: DevicePtr<Pair>, kept: DevicePtr<Quad>, products: DevicePtr<Quad> }
    // merge.cu
    struct Repeats { scalars: DevicePtr<Fr>, links: DevicePtr<Pair>, sets: DevicePtr<u32>, count: u32, stride: u32 }
}

kernels! {
    fn rows_short(block: Block, rows: u32, witness: Witness, out: Values);
    fn rows_long(block: Block, rows: DevicePtr<u32>, count: u32, witness: Witness, out: Values);
    fn rows_short_scale(block: Block, rows: u32, witness: Witness, scale: Scale);
    fn rows_long_scale(block: Block, rows: DevicePtr<u32>, count: u32, witness: Witness, scale: Scale);

    fn ntt_fill_table(roots: DevicePtr<Fr>, count: u32, factor: Fr, table: DevicePtr<Fr>);
    fn ntt_split(pass: Pass, from: Values, times: Option<DevicePtr<Fr>>, to: DevicePtr<Fr>);
    fn ntt_split_short(pass: Pass, from: Values, times: Option<DevicePtr<Fr>>, to: DevicePtr<Fr>);
    fn ntt_merge(pass: Pass, from: Values, finish: Finish, to: DevicePtr<Fr>);
    fn ntt_turn(pass: Pass, from: Values, powers: Option<DevicePtr<Fr>>, finish: Finish, to: DevicePtr<Fr>);
    fn ntt_turn_short(pass: Pass, from: Values, powers: Option<DevicePtr<Fr>>, finish: Finish, to: DevicePtr<Fr>);
    fn ntt_unwrap(wrapped: DevicePtr<Fr>, powers: DevicePtr<Fr>, product: DevicePtr<Fr>, count: u32, to: DevicePtr<Fr>);
    fn ntt_pack(values: DevicePtr<Fr>, count: u32, packed: Packed, used: DevicePtr<u32>);
    fn ntt_combine(values: DevicePtr<Fr>, first: u32, count: u32, kept: Packed, how: u32, powers: Option<DevicePtr<Fr>>);
    fn ntt_count_live(values: DevicePtr<Fr>, count: u32, stretch_bits: u32, counts: DevicePtr<u32>);
    fn ntt_mirror(values: DevicePtr<Fr>, log_size: u32, factor: Fr);
    fn ntt_matrix_split(twiddles: DevicePtr<Fr>, log_size: u32, low: u32, from: Values, to: DevicePtr<Fr>);
    fn ntt_matrix_merge(twiddles: DevicePtr<Fr>, log_size: u32, low: u32, from: Values, finish: Finish, to: DevicePtr<Fr>);

    fn select_points(members: Members, witness: Witness, taken: DevicePtr<u32>, out: DevicePtr<u32>, scalars: Option<DevicePtr<Fr>>);
    fn sweep_patterns(present: Subset, witnesses: DevicePtr<Witness>, count: u32, bits: u32, words: DevicePtr<u32>);
    fn sweep_gather(present: Subset, valued: Subset, points: DevicePtr<Quad>, parts: u32, out: DevicePtr<Quad>);
    fn sweep_scalars(valued: Subset, witnesses: DevicePtr<Witness>, count: u32, stride: u32, out: DevicePtr<Fr>);
    fn unpack_variables(witness: Witness, first: u32, count: u32, out: DevicePtr<Fr>);

    fn sort_recode(scalars: DevicePtr<Fr>, count: u32, factor: Fr, halves: Fr);
    fn sort_count(digits: Digits, span: u32, totals: DevicePtr<u32>);
    fn sort_starts(cursors: DevicePtr<u32>, bins: u32, starts: DevicePtr<u32>, last_offset: DevicePtr<u32>);
    fn sort_coarse(digits: Digits, first_window: u32, span: u32, starts: DevicePtr<u32>, cursors: DevicePtr<u32>, binned: Binned);
    fn sort_fine(binned: Binned, starts: DevicePtr<u32>, first_bin: u32, fine_bits: u32, room: u32, runs: Runs);

    fn merge_find(repeats: Repeats, table: DevicePtr<u32>);
    fn merge_number(repeats: Repeats, totals: DevicePtr<u64>, offsets: DevicePtr<u32>);
    fn merge_list(repeats: Repeats, points: Option<DevicePtr<u32>>, runs: Runs, out: DevicePtr<u32>);

    fn runs_begin(runs: Runs, cursors: DevicePtr<Pair>);
    fn weights_count(runs: Runs, group: WindowGroup, bits: u32, counts: DevicePtr<u32>);
    fn weights_list(runs: Runs, group: WindowGroup, bits: u32, cursors: DevicePtr<u32>, smaller: Runs);
    fn add_runs<G>(
        runs: Runs, first_run: u32, points: DevicePtr<Affine<G>>, merged: Option<DevicePtr<Affine<G>>>, slots: DevicePtr<Point<G>>
    );
    fn g1_add_runs_tensor(
        runs: Runs, first_run: u32, points: DevicePtr<Affine<G1>>, merged: Option<DevicePtr<Affine<G1>>>, slots: DevicePtr<Point<G1>>
    );
    fn add_affine<G>(
        runs: Runs, batch: u32, first_step: u32, steps: u32, points: DevicePtr<Affine<G>>, merged: Option<DevicePtr<Affine<G>>>,
        progress: Progress, slots: Option<DevicePtr<Point<G>>>, prefixes: Option<DevicePtr<Affine<G>>>
    );
    fn to_affine<G>(from: DevicePtr<Point<G>>, count: u32, out: DevicePtr<Affine<G>>);
    fn fold_pieces<G>(runs: Runs, width: u32, slots: DevicePtr<Point<G>>);
    fn fold_last_pieces<G>(runs: Runs, slots: DevicePtr<Point<G>>);
    fn weigh_buckets<G>(runs: Runs, slots: DevicePtr<Point<G>>, bits: u32, out: DevicePtr<Stretch<G>>);
    fn join_stretches<G>(from: DevicePtr<Stretch<G>>, count: u32, out: DevicePtr<Stretch<G>>);
    fn to_jacobian<G>(from: DevicePtr<Point<G>>, count: u32, out: DevicePtr<Jacobian<G>>);
    fn keep_patterns<G>(runs: Runs, slots: DevicePtr<Point<G>>, totals: DevicePtr<Point<G>>);
    fn add_copies<G>(present: Subset, start: u32, period: u32, points: DevicePtr<Affine<G>>, totals: DevicePtr<Point<G>>);
    fn fold_patterns<G>(totals: DevicePtr<Point<G>>, half: u32);

    fn decode<G>(
        from: DevicePtr<Affine<G>>, count: u32, first: u32, mirror_bits: u32, to: DevicePtr<Affine<G>>, first_bad: DevicePtr<u32>
    );
    fn encode<G>(list: DevicePtr<Affine<G>>, count: u32, first: u32, mirror_bits: u32, to: DevicePtr<Affine<G>>);
    fn fill_table<G>(bases: DevicePtr<Affine<G>>, windows: Windows, table: DevicePtr<Affine<G>>);
    fn multiples<G>(
        scalars: DevicePtr<Fr>, count: u32, table: DevicePtr<Affine<G>>, windows: Windows, halves: Fr, standard: u32,
        out: DevicePtr<Affine<G>>
    );

    fn g1_butterflies(
        points: DevicePtr<Affine<G1>>, first: u32, pairs: u32, half: u32, first_place: u32, twiddles: DevicePtr<Fr>, in_time: u32
    );
    fn g1_quartets(points: DevicePtr<Affine<G1>>, first: u32, quartets: u32, half: u32, twiddles: DevicePtr<Fr>, in_time: u32);
    fn g1_find_strays(points: DevicePtr<Affine<G1>>, count: u32, stray: DevicePtr<u32>);
    fn g1_scale(points: DevicePtr<Affine<G1>>, count: u32, first: u32, total: u32, plain: Fr, by_index: u32);
}
