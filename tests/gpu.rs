//! The CUDA backend. These tests need `--features cuda`, and a card or the emulator of cuda/host.
//! They are ignored unless asked for, so that they never pass in silence.

#[cfg(not(feature = "cuda"))]
#[test]
#[ignore = "needs --features cuda, and a GPU or the emulator"]
fn the_cuda_backend() {
    panic!("this build has no CUDA backend: add --features cuda");
}

#[cfg(feature = "cuda")]
mod cuda {
    use std::fs::File;
    use std::os::unix::fs::FileExt;
    use std::path::{Path, PathBuf};
    use std::process::Command;

    use bellperson::groth16::{Proof, generate_random_parameters, prepare_verifying_key, verify_proof};
    use blstrs::Bls12;
    use ringprover::filecoin::{Input, Kind, SectorSize, verify_with};
    use ringprover::internal::probe::open_backends;
    use ringprover::internal::{
        Mix, Rig, Suite, Toy, check_backends, check_streaming, make_test_parameters, sample_window,
    };
    use ringprover::{Config, Engine, Error, Priority, Request, Status};

    fn config(settings: &[(&str, &str)]) -> Config {
        let mut config = Config::default();
        [("RINGPROVER_BACKEND", "cuda")]
            .iter()
            .chain(settings)
            .for_each(|(name, value)| config.set(name, value).unwrap());
        config
    }

    fn suite(settings: &[(&str, &str)]) -> Result<(), Error> {
        check_backends(&config(settings), &Suite::WHOLE).map(drop)
    }

    /// Runs the current test again with a variable of the emulator, unless this is that run.
    fn passes_in_a_process_with(variable: &str, value: u64) -> bool {
        if std::env::var_os(variable).is_some() {
            return false;
        }
        let mut again = Command::new(std::env::current_exe().unwrap());
        again.args([std::thread::current().name().unwrap(), "--exact", "--ignored"]);
        let output = again.env(variable, value.to_string()).output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(text.contains(" 1 passed"), "{text}");
        true
    }

    /// Proves `jobs` jobs of five partitions at once, has bellperson verify them, and gives the engine's status.
    fn prove(settings: &[(&str, &str)], jobs: u64) -> Result<Status, Error> {
        let (folder, toy) = (tempfile::tempdir().unwrap(), Toy::new(Mix::Mixed, 100, 1).repeated(2));
        let parameters = generate_random_parameters::<Bls12, _, _>(toy, &mut rand::thread_rng()).unwrap();
        let (path, key) = (folder.path().join("toy.params"), prepare_verifying_key(&parameters.vk));
        parameters.write(File::create(&path).unwrap()).unwrap();
        let mut config = config(settings);
        config.cache_dir = folder.path().join("cache");

        let engine = Engine::start(config)?;
        let toys = |job: u64| (0..5).map(|partition| toy.with_values(5 * job + partition)).collect::<Vec<_>>();
        let submitted =
            (0..jobs).map(|job| engine.submit(Request::circuits(toys(job), &path))).collect::<Result<Vec<_>, _>>()?;
        for (number, job) in (0..).zip(submitted) {
            let proofs = job.wait()?.into_bytes();
            for (index, toy) in toys(number).into_iter().enumerate() {
                assert!(
                    verify_proof(&key, &Proof::read(&proofs[192 * index..]).unwrap(), &toy.public_inputs()).unwrap()
                );
            }
        }
        Ok(engine.status())
    }

    #[test]
    #[ignore = "needs a GPU or the emulator"]
    fn streamed_and_batched_proofs_are_bellpersons() {
        assert_eq!(check_streaming(&config(&[]), &Suite::WHOLE), Ok(()));
    }

    #[test]
    #[ignore = "needs a GPU or the emulator"]
    fn one_card_named_twice_streams_from_one_copy_within_its_cap() -> Result<(), Error> {
        let status = prove(&[("RINGPROVER_GPUS", "0,0"), ("RINGPROVER_VRAM", "2MiB"), ("RINGPROVER_BATCH", "3")], 2)?;
        let circuit = &status.circuits[0];
        assert!(circuit.streamed_bytes > 0 && circuit.unloaded_bytes == 0, "{circuit:?}");
        for card in &status.devices {
            assert!(
                card.peak_bytes <= 2 << 20 && card.uploaded_bytes > circuit.streamed_bytes && card.faults == 0,
                "{card:?}"
            );
        }
        Ok(())
    }

    /// An engine under a cap, and two circuits with their parameter files.
    fn two_circuits(cap: &str, rows: usize) -> (tempfile::TempDir, Engine, [(Toy, PathBuf); 2]) {
        let (folder, mut config) = (tempfile::tempdir().unwrap(), config(&[("RINGPROVER_VRAM", cap)]));
        config.cache_dir = folder.path().join("cache");
        let circuits = [Mix::Mixed, Mix::Fields].map(|mix| {
            let (toy, path) = (Toy::new(mix, rows, 1).repeated(2), folder.path().join(format!("{mix:?}.params")));
            let parameters = generate_random_parameters::<Bls12, _, _>(toy, &mut rand::thread_rng()).unwrap();
            parameters.write(File::create(&path).unwrap()).unwrap();
            (toy, path)
        });
        (folder, Engine::start(config).unwrap(), circuits)
    }

    /// Half of a file's points go, and nothing by which a new file would be noticed changes.
    fn spoil_unnoticed(path: &Path) {
        let file = File::options().write(true).open(path).unwrap();
        let before = file.metadata().unwrap();
        let whole = std::fs::read(path).unwrap();
        // The lists' lengths begin with two zero bytes, and stay.
        let words = whole.chunks_exact(4).enumerate().skip(whole.len() / 8).filter(|(_, word)| word[..2] != [0, 0]);
        words.for_each(|(index, _)| file.write_all_at(&[0xff; 4], 4 * index as u64).unwrap());
        file.set_modified(before.modified().unwrap()).unwrap();
    }

    #[test]
    #[ignore = "needs a GPU or the emulator"]
    fn circuits_that_each_fill_the_cap_take_turns_and_read_their_files_once() -> Result<(), Error> {
        let ((_folder, engine, circuits), mut used) = (two_circuits("2MiB", 100), Vec::new());
        for (seed, (toy, path)) in (0..6).zip(circuits.iter().cycle()) {
            if seed >= 2 {
                spoil_unnoticed(path);
            }
            engine.prove(Request::circuits(vec![toy.with_values(seed)], path))?;
            let Status { circuits, devices, .. } = engine.status();
            let loaded = circuits.iter().filter(|circuit| circuit.loaded).count();
            assert!(loaded == 1 && devices[0].peak_bytes <= 2 << 20, "{circuits:?} {devices:?}");
            used.push(devices[0].used_bytes);
        }
        assert_eq!(used[..2], used[4..]);
        Ok(())
    }

    #[test]
    #[ignore = "needs a GPU or the emulator"]
    fn an_urgent_circuit_takes_what_is_left_and_evicts_nothing() -> Result<(), Error> {
        let run = |cap: &str, priority| {
            let (_folder, engine, circuits) = two_circuits(cap, 100);
            for ((toy, path), priority) in circuits.into_iter().zip([Priority::Normal, priority]) {
                engine.prove(Request::circuits(vec![toy], path).priority(priority))?;
            }
            Ok::<_, Error>(engine.status().circuits.iter().map(|it| it.device_bytes).collect::<Vec<_>>())
        };
        // A tenth is kept for WinningPoSt.
        let both = run("1GiB", Priority::Normal)?;
        let cap = format!("{}B", (both[0] + both[1] * 9 / 10) * 10 / 9);
        let (ordinary, urgent) = (run(&cap, Priority::Normal)?, run(&cap, Priority::High)?);
        assert!(
            ordinary == [0, both[1]] && urgent[0] == both[0] && urgent[1] < both[1],
            "{both:?} {ordinary:?} {urgent:?}"
        );
        Ok(())
    }

    #[test]
    #[ignore = "needs a GPU or the emulator"]
    fn an_urgent_circuit_that_came_first_shrinks_and_does_not_read_its_file_again() -> Result<(), Error> {
        let prove = |engine: &Engine, (toy, path): &(Toy, PathBuf), priority| {
            engine.prove(Request::circuits(vec![*toy], path).priority(priority))?;
            Ok::<_, Error>(engine.status().circuits.iter().map(|it| it.device_bytes).collect::<Vec<_>>())
        };
        let (_folder, engine, [sealing, urgent]) = two_circuits("1GiB", 100);
        let both = prove(&engine, &urgent, Priority::High).and_then(|_| prove(&engine, &sealing, Priority::Normal))?;
        let cap = format!("{}B", (both[0] * 9 / 10 + both[1]) * 10 / 9);
        let (_folder, engine, [sealing, urgent]) = two_circuits(&cap, 100);
        assert_eq!(prove(&engine, &urgent, Priority::High)?, [both[0]]);
        assert_eq!(prove(&engine, &sealing, Priority::Normal)?, [0, both[1]]);
        spoil_unnoticed(&urgent.1);
        let after = prove(&engine, &urgent, Priority::High)?;
        assert!((1..both[0]).contains(&after[0]) && after[1] == both[1], "{both:?} {after:?}");
        Ok(())
    }

    /// A card merges the points of the padding and of repeated hashes, and takes a from matrix C.
    #[test]
    #[ignore = "needs a GPU or the emulator"]
    fn a_short_and_a_full_window_post_pass_filecoins_verifier() -> Result<(), Error> {
        let (folder, mut config) = (tempfile::tempdir().unwrap(), config(&[("RINGPROVER_BACKEND", "cpu")]));
        (config.parameter_dir, config.cache_dir) = (folder.path().join("parameters"), folder.path().join("cache"));
        make_test_parameters(&config, (Kind::Window, SectorSize::KiB2), &config.parameter_dir, true, &|_, _, _| ())?;
        config.set("RINGPROVER_BACKEND", "cuda")?;
        let engine = Engine::start(config.clone())?;
        for sectors in [1, 2] {
            let input = Input::parse(&sample_window(sectors, SectorSize::KiB2, 1, &|_, _, _| ())?, None, None)?;
            assert!(verify_with(&config, &input, engine.prove(input.clone())?.bytes())?, "{sectors} sectors");
        }
        let Status { circuits, devices, .. } = engine.status();
        assert!(circuits[0].derived && devices[0].faults == 0, "{circuits:?} {devices:?}");
        Ok(())
    }

    #[test]
    #[ignore = "needs the emulator"]
    fn emulated_memory_that_another_process_takes_leads_to_a_smaller_plan() {
        const LEFT: u64 = 2 << 20;
        if passes_in_a_process_with("EMULATOR_LEFT", LEFT) {
            return;
        }
        let status = prove(&[], 2).unwrap();
        assert_eq!((status.devices[0].budget_bytes, status.devices[0].faults), (LEFT, 0));
    }

    #[test]
    #[ignore = "needs a GPU or the emulator"]
    fn the_program_plans_what_a_load_allocates() -> Result<(), Error> {
        let folder = tempfile::tempdir().unwrap();
        let [parameters, cache] = ["parameters", "cache"].map(|name| folder.path().join(name).display().to_string());
        let folders = [("FIL_PROOFS_PARAMETER_CACHE", &*parameters), ("RINGPROVER_CACHE", &*cache)];
        let run = |arguments: &[&str], setting: (&str, &str)| {
            Command::new(env!("CARGO_BIN_EXE_ringprover"))
                .args(arguments)
                .envs(folders)
                .envs([setting])
                .output()
                .unwrap()
                .stdout
        };
        run(&["setup", "window", "2KiB", "--dir", &parameters], ("RINGPROVER_BACKEND", "cpu"));
        for cap in ["1GiB", "24MiB"].map(|cap| ("RINGPROVER_VRAM", cap)) {
            let report: serde_json::Value = serde_json::from_slice(&run(&["doctor", "--json"], cap)).unwrap();
            let plan =
                report["circuits"].as_array().unwrap().iter().find(|plan| plan["circuit"] == "wpost-2k").unwrap();
            let engine = Engine::start(config(&[folders[0], folders[1], cap]))?;
            engine.preload(Kind::Window, SectorSize::KiB2, &|_, _, _| ())?;
            let (planned, used) = (plan["vram_bytes"].as_u64().unwrap(), engine.status().devices[0].used_bytes);
            assert!(used <= planned && planned <= used + used / 4, "{used} for {plan}");
            let (planned, used) = (plan["host_bytes"].as_u64().unwrap(), engine.status().memory_used_bytes);
            assert!(planned.abs_diff(used) <= used / 4, "{used} on the host for {plan}");
            // Only a card that streams uploads more than the witness.
            if cap.1 == "24MiB" {
                let before = engine.status().devices[0].uploaded_bytes;
                engine.prove(Input::parse(&sample_window(2, SectorSize::KiB2, 1, &|_, _, _| ())?, None, None)?)?;
                let planned = plan["uploaded_bytes_per_proof"].as_u64().unwrap();
                let used = engine.status().devices[0].uploaded_bytes - before;
                assert!(planned.abs_diff(used) <= used / 4, "{used} uploaded for {plan}");
            }
        }
        Ok(())
    }

    #[test]
    #[ignore = "needs the emulator"]
    fn emulated_cards_are_taken_by_the_program_in_the_visible_order_and_the_others_are_not_opened() {
        let doctor = |gpus| {
            let mut program = Command::new(env!("CARGO_BIN_EXE_ringprover"));
            program.args(["doctor", "--json"]).env("RINGPROVER_BACKEND", "cuda").env("RINGPROVER_GPUS", gpus);
            let output = program.env("CUDA_VISIBLE_DEVICES", "5,3,4").env("EMULATOR_BUSY", "3").output().unwrap();
            let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
            let left_out = report["problems"].to_string().contains("a card is left out");
            assert_eq!(left_out, gpus == "auto", "{}", report["problems"]);
            report["gpus"].as_array().into_iter().flatten().map(|gpu| gpu["name"].clone()).collect::<Vec<_>>()
        };
        assert_eq!(doctor("2,0"), ["host emulator 4", "host emulator 5"]);
        assert_eq!(doctor("auto"), ["host emulator 5", "host emulator 4"]);
        assert!(doctor("1").is_empty());
    }

    #[test]
    #[ignore = "needs the emulator"]
    fn emulated_old_cards_and_drivers_are_named_by_the_program() {
        let message = |variable, value| {
            let mut program = Command::new(env!("CARGO_BIN_EXE_ringprover"));
            program.args(["self-test", "nothing"]).env("RINGPROVER_BACKEND", "cuda").env("CUDA_VISIBLE_DEVICES", "7");
            String::from_utf8(program.env(variable, value).output().unwrap().stderr).unwrap()
        };
        let (card, driver) = (message("EMULATOR_OLD", "7"), message("EMULATOR_DRIVER", "12020"));
        assert!(card.contains("at 0000:07:00.0) is older than Turing"), "{card}");
        assert!(driver.contains("too old: it runs CUDA 12.2") && !driver.contains("CUDAARCHS"), "{driver}");
    }

    #[test]
    #[ignore = "needs a GPU or the emulator"]
    fn a_card_is_tuned_once_and_one_that_imitates_another_never() -> Result<(), Error> {
        let (folder, mut config) = (tempfile::tempdir().unwrap(), config(&[]));
        config.cache_dir = folder.path().to_owned();
        let card = |config: &Config| open_backends(config).unwrap().remove(0);
        assert_eq!(card(&config).tuned(), None);
        let tuned = card(&config).tune()?.unwrap();
        assert!(tuned.milliseconds.len() == 4 && tuned.milliseconds.contains_key(&tuned.choice), "{tuned:?}");
        assert_eq!(card(&config).tuned().map(|kept| kept.choice), Some(tuned.choice));
        config.set("RINGPROVER_LIKE", "rtx4090,pcie3")?;
        assert_eq!((card(&config).tuned(), card(&config).tune()?), (None, None));
        assert!(card(&config).info().name.ends_with("as an emulated rtx4090 at 12 GB/s"));
        Ok(())
    }

    #[test]
    #[ignore = "needs a GPU or the emulator"]
    fn too_low_a_cap_is_refused_with_one_that_works() {
        let under = |cap: u64| prove(&[("RINGPROVER_VRAM", &format!("{cap}B")), ("RINGPROVER_BATCH", "12")], 1);
        let Err(Error::Memory { needed, remedy, .. }) = under(1 << 20) else { panic!("1 MiB was not refused") };
        assert!(remedy.contains("RINGPROVER_VRAM") && matches!(under(needed - 1), Err(Error::Memory { .. })));
        assert!(under(needed).unwrap().devices[0].peak_bytes <= needed);
    }

    #[test]
    #[ignore = "needs a GPU or the emulator"]
    fn with_every_card_hidden_the_program_says_why_and_does_not_use_the_cpu() {
        let mut program = Command::new(env!("CARGO_BIN_EXE_ringprover"));
        let output =
            program.arg("self-test").env("CUDA_VISIBLE_DEVICES", "").env_remove("RINGPROVER_BACKEND").output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains("CUDA_VISIBLE_DEVICES"), "{message}");
    }

    #[test]
    #[ignore = "needs a GPU or the emulator"]
    fn proofs_are_bellpersons_as_an_rtx_3080() {
        assert_eq!(suite(&[("RINGPROVER_LIKE", "rtx3080")]), Ok(()));
    }

    #[test]
    #[ignore = "needs the emulator"]
    fn emulated_proofs_are_bellpersons_with_an_rtx_4090s_mixed_additions() {
        // A real card mixes only in far larger MSMs.
        let suite = Suite { only: "our parameters", ..Suite::WHOLE };
        assert_eq!(check_backends(&config(&[("RINGPROVER_LIKE", "rtx4090")]), &suite).map(drop), Ok(()));
    }

    #[test]
    #[ignore = "needs a GPU or the emulator"]
    fn proofs_are_bellpersons_in_chunks_with_batch_affine_additions() {
        assert_eq!(suite(&[("RINGPROVER_BATCH_AFFINE", "on"), ("RINGPROVER_MSM_CHUNK", "1024")]), Ok(()));
    }

    #[test]
    #[ignore = "needs a GPU or the emulator"]
    fn a_card_that_is_not_there_is_named() {
        let error = suite(&[("RINGPROVER_GPUS", "63")]).unwrap_err();
        assert!(error.to_string().starts_with("RINGPROVER_GPUS: there is no card 63"), "{error}");
    }

    /// The rig fails on any result that differs from blstrs's.
    #[test]
    #[ignore = "needs a GPU or the emulator"]
    fn msms_equal_the_sum_of_their_logarithms() -> Result<(), Error> {
        // Among them: no digit at all, more than one tile of the sort, and runs of several launches.
        let cases = [(false, 1, 100), (false, 100, 0), (false, 13_001, 67), (true, 777, 100)];
        for (window, affine) in [(None, false), (None, true), (Some(13), true)] {
            let mut rig = Rig::open(window, Some(affine), &[])?;
            for (in_g2, count, live_percent) in cases {
                rig.msm(in_g2, count, live_percent, 1)?;
            }
        }
        Ok(())
    }

    #[test]
    #[ignore = "needs a GPU or the emulator"]
    fn equal_scalars_are_merged_within_each_vector() -> Result<(), Error> {
        // A few large sets, and many pairs beside single scalars. Merging begins at a size that depends on the card.
        for (in_g2, affine, distinct) in [(false, true, 5), (false, false, 2500), (true, true, 40)] {
            let mut rig = Rig::open(None, Some(affine), &[])?;
            (rig.distinct, rig.together) = (Some(distinct), 2.try_into().unwrap());
            rig.msm(in_g2, if rig.name().contains("emulator") { 3333 } else { 777_777 }, 90, 1)?;
        }
        Ok(())
    }

    #[test]
    #[ignore = "needs a GPU or the emulator"]
    fn an_msm_may_crowd_one_bucket() -> Result<(), Error> {
        // Its bin takes the sort several rounds, and one of them overflows shared memory.
        for affine in [false, true] {
            let mut rig = Rig::open(Some(11), Some(affine), &[])?;
            rig.ones = true;
            rig.msm(false, 30_000, 3, 1)?;
        }
        Ok(())
    }

    #[test]
    #[ignore = "needs a GPU or the emulator"]
    fn msms_of_several_vectors_give_each_its_own_sum() -> Result<(), Error> {
        // One pass, with more results than their buffer holds; passes that end within a vector; the least space.
        for (vectors, space) in [(7, None), (3, Some(400 << 10)), (2, Some(0))] {
            for affine in [false, true] {
                let mut rig = Rig::open(None, Some(affine), &[])?;
                (rig.together, rig.space) = (std::num::NonZeroU8::new(vectors).unwrap(), space);
                rig.msm(false, 333, 67, 1)?;
                rig.msm(true, 45, 100, 1)?;
            }
        }
        Ok(())
    }

    #[test]
    #[ignore = "needs a GPU or the emulator"]
    fn two_stages_over_the_group_meet_their_definition() -> Result<(), Error> {
        let mut rig = Rig::open(None, None, &[])?;
        Ok([4, 1 << 12].into_iter().try_for_each(|size| rig.group_stages(size).map(drop))?)
    }

    #[test]
    #[ignore = "needs a GPU or the emulator"]
    fn transforms_of_three_passes_meet_their_definition() -> Result<(), Error> {
        // Two passes on the tensor cores; and one, above a strided pass.
        let mut rig = Rig::open(None, None, &[])?;
        Ok([1 << 16, 1 << 18].into_iter().try_for_each(|size| rig.ntt(size, 1).map(drop))?)
    }

    #[test]
    #[ignore = "needs the emulator"]
    fn an_emulated_card_with_turings_shared_memory_transforms_and_proves() -> Result<(), Error> {
        if passes_in_a_process_with("EMULATOR_SHARED", 64 << 10) {
            return Ok(());
        }
        // It has no room for the tensor cores' passes, so this takes two strided ones, as at full size.
        Rig::open(None, None, &[])?.ntt(1 << 20, 1)?;
        let check = |only| check_backends(&config(&[]), &Suite { only, ..Suite::WHOLE }).map(drop);
        ["transforms", "our parameters"].into_iter().try_for_each(check)
    }
}
