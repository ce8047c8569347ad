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
    use ringprover::internal::{Rig, self_test};
    use ringprover::{Config, Error};

    fn suite(settings: &[(&str, &str)]) -> Result<(), Error> {
        let mut config = Config::default();
        config.set("RINGPROVER_BACKEND", "cuda")?;
        settings.iter().try_for_each(|(name, value)| config.set(name, value))?;
        self_test(&config, &|_, _, _| {}).map(drop)
    }

    #[test]
    #[ignore = "needs a GPU or the emulator"]
    fn proofs_are_bellpersons() {
        assert_eq!(suite(&[]), Ok(()));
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
    fn transforms_of_three_passes_meet_their_definition() -> Result<(), Error> {
        Rig::open(None, None, &[])?.ntt(1 << 20, 1).map(drop)
    }
}
