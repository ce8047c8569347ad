//! Finds the quickest way to add points on a card by timing each, and remembers it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use blstrs::Scalar;
use ff::Field;
use rand::rngs::OsRng;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::driver::{Card, Stream};
use super::kernels::curve::{Affine, Fr, G1};
use super::kernels::images;
use super::msm::multiples::Tables;
use super::msm::{Msm, Scalars};
use super::ntt::fill_table;
use super::plan::msm::{Addition, Size};
use super::queue::Ledger;
use crate::backend::arithmetic::Encoding;
use crate::backend::contract::Tuned;
use crate::backend::fault::{Fault, Result};
use crate::config::Config;
use crate::sys::files::{self, Draft};

/// The version of the file.
const VERSION: u32 = 1;
/// The expected way is only given up for a gain of this much.
const WORTHWHILE: f64 = 1.03;
/// The ways take turns this often, so that another process's work on the card does not fall on one alone.
const ROUNDS: usize = 3;

/// Times an MSM over `2^log_size` distinct points in each way. One that ever gives a wrong sum is left out.
pub fn time(card: &Arc<Card>, log_size: u32) -> Result<Tuned> {
    let (count, stream, tables) = (1 << log_size, Stream::new(card, false)?, Tables::default());
    let (values, points) = (card.allocate(count * size_of::<Fr>())?, card.allocate(count * size_of::<Affine<G1>>())?);
    // The products of a few random factors are as good as random, and the card makes them itself.
    let [logarithms, factors] = [(); 2].map(|()| (0..log_size).map(|_| Scalar::random(OsRng)).collect::<Vec<_>>());
    fill_table(&stream, values.at(0), count, &logarithms, Scalar::ONE)?;
    tables.multiply::<G1>(&stream, values.at(0), count, log_size >= 16, Encoding::Native, points.at(0))?;
    let expected: Scalar =
        logarithms.iter().zip(&factors).map(|(logarithm, factor)| Scalar::ONE + logarithm * factor).product();

    let time_of = |addition: Addition| {
        let mut msm = Msm::<G1>::new(card, addition, &Config::default())?;
        // Whatever the size.
        msm.tuning.affine.get_or_insert(true);
        let (working, mut ledger) = (card.allocate(msm.tuning.best_bytes(count))?, Ledger::new(card)?);
        let scalars = Scalars { may_repeat: false, ..Scalars::variables(values.at(0), None, Size::of(count)) };
        fill_table(&stream, scalars.values, count, &factors, Scalar::ONE)?;
        let start = Instant::now();
        let sum = msm.run((&stream, &mut ledger), points.at(0), scalars, *working)?[0];
        let is_right = sum == <G1 as group::Group>::generator() * expected;
        Ok(is_right.then(|| start.elapsed().as_secs_f64() * 1000.0))
    };
    let times = least_times(time_of)?;
    let name = format!("{} at {}", card.name, card.pci_address);
    if times.is_empty() {
        return Err(Fault::Device(format!("{name} gave wrong sums")));
    }
    for wrong in Addition::ALL.into_iter().filter(|&way| times.iter().all(|&(right, _)| right != way)) {
        log::warn!("{name} gave a wrong sum with {} additions, which it will not use; please report it", wrong.name());
    }
    let (card_name, driver, build) = identity(card);
    let milliseconds = times.iter().map(|&(addition, time)| (addition.name().to_owned(), time)).collect();
    let choice = best(&times, Addition::expected(card.bytes_per_cycle)).name().to_owned();
    Ok(Tuned { version: VERSION, card: card_name, driver, build, choice, log_size, milliseconds })
}

/// Each way's least time, unless one of its runs gave none.
fn least_times(mut time_of: impl FnMut(Addition) -> Result<Option<f64>>) -> Result<Vec<(Addition, f64)>> {
    let mut times = Addition::ALL.map(|way| (way, Some(f64::MAX)));
    for _ in 0..ROUNDS {
        for (way, least) in &mut times {
            *least = time_of(*way)?.zip(*least).map(|(time, least)| time.min(least));
        }
    }
    Ok(times.into_iter().filter_map(|(way, least)| Some((way, least?))).collect())
}

fn best(times: &[(Addition, f64)], expected: Addition) -> Addition {
    let weighed = |&(addition, time): &(Addition, f64)| if addition == expected { time / WORTHWHILE } else { time };
    times.iter().min_by(|a, b| weighed(a).total_cmp(&weighed(b))).map_or(expected, |best| best.0)
}

/// What a choice holds for: the card's model, the driver and the kernels.
fn identity(card: &Card) -> (String, String, String) {
    let mut kernels = Xxh3::new();
    images().iter().for_each(|image| kernels.update(&image.code));
    let driver = std::fs::read_to_string("/sys/module/nvidia/version").unwrap_or_default();
    (card.name.clone(), driver.trim().to_owned(), format!("{:016x}", kernels.digest()))
}

fn path(cache_dir: &Path, card: &Card) -> PathBuf {
    cache_dir.join(format!("card-{:016x}.json", xxh3_64(card.name.as_bytes())))
}

/// The choice in the cache, if it still holds.
pub fn recall(cache_dir: &Path, card: &Card) -> Option<Tuned> {
    let tuned: Tuned =
        serde_json::from_reader(std::io::BufReader::new(files::open_trusted(&path(cache_dir, card)).ok()?)).ok()?;
    let identity_then = (tuned.card.clone(), tuned.driver.clone(), tuned.build.clone());
    (tuned.version == VERSION && identity_then == identity(card)).then_some(tuned)
}

pub fn remember(cache_dir: &Path, card: &Card, tuned: &Tuned) -> crate::error::Result<()> {
    let draft = Draft::new(&path(cache_dir, card))?;
    draft.write_at(&serde_json::to_vec_pretty(tuned).expect("it is plain data"), 0)?;
    draft.replace()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_way_that_errs_once_is_left_out_and_a_busy_moment_misleads_nothing() {
        let mut calls = 0;
        let times = least_times(|way| {
            calls += 1;
            Ok((way != Addition::Affine || calls > Addition::ALL.len()).then_some(if calls < 7 { 50.0 } else { 10.0 }))
        });
        let times = times.unwrap();
        assert!(times.len() == 3 && times.iter().all(|&(_, time)| time == 10.0));
        assert_ne!(best(&times, Addition::Affine), Addition::Affine);
    }

    #[test]
    fn the_expected_way_is_only_left_for_a_clear_gain() {
        let against = |time| best(&[(Addition::Xyzz, time), (Addition::Affine, 100.0)], Addition::Affine);
        assert_eq!([101.0, 98.0, 96.0].map(against), [Addition::Affine, Addition::Affine, Addition::Xyzz]);
    }
}
