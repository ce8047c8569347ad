//! The work behind `ringprover self-test`.

use std::sync::Arc;

use super::suite::Suite;
use crate::backend::{self, Device};
use crate::config::Config;
use crate::error::Result;

/// Runs the checks of the configured devices, and tells the devices' names.
pub fn self_test(config: &Config, suite: &Suite) -> Result<Vec<String>> {
    let names = check_backends(config, suite)?;
    #[cfg(feature = "cuda")]
    if config.backend == crate::config::BackendKind::Cuda {
        check_streaming(config, suite)?;
    }
    Ok(names)
}

/// Runs the backend suite on each configured device, and tells their names.
pub fn check_backends(config: &Config, suite: &Suite) -> Result<Vec<String>> {
    let test = |backend: Arc<dyn Device>| suite.run(&*backend).map(|()| backend.info().name);
    backend::open(config)?.into_iter().map(test).collect()
}

/// Checks every way of streaming and batching on the first card, with a circuit that would need none.
#[cfg(feature = "cuda")]
pub fn check_streaming(config: &Config, suite: &Suite) -> Result<()> {
    use super::suite;
    use crate::backend::cuda::open;

    // The vectors on the card, the percentages of the points there and of the others in host memory, the
    // most partitions in a sweep, and the chunk.
    const CASES: [(&str, usize, usize, u64, usize, usize); 4] = [
        ("from the card", 3, 100, 0, 3, 4096),
        ("from the host", 2, 10, 100, 1, 1024),
        ("from files", 1, 0, 0, 2, 512),
        ("from all three", 2, 60, 50, 17, 1024),
    ];
    let forced = |vectors, resident, batch, chunk| -> Result<_> {
        let (forced, batch, msm_chunk) = (Some((vectors, resident)), Some(batch), Some(chunk));
        Ok(open(&Config { forced, batch, msm_chunk, ..config.clone() }, &mut drop)?.remove(0))
    };
    for (source, vectors, resident, in_host, batch, chunk) in CASES {
        let (card, postpones) =
            (|| forced(vectors, resident, batch, chunk), batch > 1 && (50..100).contains(&resident));
        suite.check(&format!("sweeps with points {source}"), |folder| {
            suite::streamed(&*card()?, folder, in_host, postpones)
        })?;
        suite.check(&format!("batches with points {source}"), |folder| suite::batches(&*card()?, folder, in_host))?;
        if batch <= 2 {
            suite
                .check(&format!("padding with points {source}"), |folder| suite::padded(&*card()?, folder, in_host))?;
        }
    }
    suite.check("postponed quotients that stream part of H", |folder| {
        suite::streamed(&*forced(3, 35, 3, 1024)?, folder, 100, true)
    })?;
    // H lies whole on the card, and so in bit-reversed order; or it is cut.
    for (source, resident) in [("resident", 100), ("partly streamed", 10)] {
        suite.check(&format!("the return of a {source} key"), |folder| {
            suite::returning(&*forced(3, resident, 2, 4096)?, folder)
        })?;
    }
    suite.check("deriving in tiles", |folder| {
        suite::derived_key(&*open(&Config { vram: Some(0), ..config.clone() }, &mut drop)?[0], folder)
    })
}
