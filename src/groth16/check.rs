//! Whether a parameter file was made for a circuit, and with the `.vk` file beside it, and holds points.

use std::fs::File;
use std::io::Read;
use std::ops::Range;

use blstrs::{G1Affine, G2Affine};
use group::UncompressedEncoding;
use group::prime::PrimeCurveAffine;

use super::params::{G1_BYTES, KEY_HEAD_BYTES, ParamFile, Query};
use crate::error::{Error, Result};
use crate::r1cs::compiled::{Compiled, Sizes};

/// The number of points that the circuit needs in each list, in the order of [`Query::ALL`].
pub fn list_lengths(circuit: &Compiled) -> [usize; 5] {
    lengths(&circuit.sizes())
}

fn lengths(&Sizes { shape, in_a, in_b, .. }: &Sizes) -> [usize; 5] {
    [shape.domain() - 1, shape.aux, in_a, in_b, in_b]
}

/// Checks the length of each of the file's lists.
pub fn fit(parameters: &ParamFile, circuit: &Compiled) -> Result<()> {
    fit_sizes(parameters, &circuit.sizes())
}

/// The same for a circuit that has not been compiled.
pub fn fit_sizes(parameters: &ParamFile, sizes: &Sizes) -> Result<()> {
    let lists = Query::ALL.into_iter().zip(lengths(sizes));
    let lists = lists.map(|(query, needed)| (query.name(), parameters.count(query), needed));
    let mut lists = std::iter::once(("ic", parameters.vk.ic.len(), sizes.shape.inputs)).chain(lists);
    let Some((name, found, needed)) = lists.find(|(_, found, needed)| found != needed) else { return Ok(()) };
    let problem = format!(
        "it is damaged or was made for another circuit: its {name} list has {found} points, and this circuit needs {needed}; download it again, or use this circuit's file"
    );
    Err(Error::parameters(parameters.path(), problem))
}

/// Checks that the `.vk` file beside the parameters, if there is one to read, holds their key. The host's verifier
/// would reject every proof otherwise. The error names the file that is not the `published` one.
pub fn key_beside(parameters: &ParamFile, published: Option<[u8; 16]>) -> Result<()> {
    let (path, mut key) = (parameters.path().with_extension("vk"), Vec::new());
    let length = KEY_HEAD_BYTES + (4 + parameters.vk.ic.len() * G1_BYTES) as u64;
    if File::open(&path).and_then(|file| file.take(length + 1).read_to_end(&mut key)).is_err() {
        return Ok(());
    }
    let digest = *blake2b_simd::blake2b(&key).as_array();
    let is_published = |digest: &[u8; 64]| published.is_some_and(|published| digest.starts_with(&published));
    if digest == parameters.vk_digest {
        Ok(())
    } else if is_published(&digest) {
        Err(Error::damaged(parameters.path(), "it is damaged, or from another setup than the published .vk beside it"))
    } else {
        let other = if is_published(&parameters.vk_digest) { "" } else { ", and the .params too" };
        let problem =
            format!("it is damaged, or from another setup than the .params beside it; download it again{other}");
        Err(Error::Parameters { path, problem })
    }
}

/// Reads some points of a list, and names the first that is not a finite point of the curve.
pub fn on_curve(file: &ParamFile, query: Query, points: Range<usize>) -> Result<()> {
    let is_point = if query == Query::BG2 { is_point::<G2Affine> } else { is_point::<G1Affine> };
    let mut chunk = vec![0; points.len() * query.point_bytes()];
    file.read(query, points.start, &mut chunk)?;
    // The top bit would have the decoder take the point as compressed, and ignore half of it.
    let bad = chunk.chunks_exact(query.point_bytes()).position(|bytes| bytes[0] >= 0x80 || !is_point(bytes));
    bad.map_or(Ok(()), |index| Err(file.bad_point(query, points.start + index)))
}

fn is_point<P: PrimeCurveAffine + UncompressedEncoding>(bytes: &[u8]) -> bool {
    let mut encoded = P::Uncompressed::default();
    encoded.as_mut().copy_from_slice(bytes);
    P::from_uncompressed_unchecked(&encoded).into_option().is_some_and(|point| !bool::from(point.is_identity()))
}
