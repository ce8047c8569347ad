//! Where a key's lists lie on disk.

use crate::backend::cuda::plan::lists::List;
use crate::backend::fault::{Fault, Result};
use crate::groth16::check::on_curve;
use crate::groth16::derived::{self, DerivedFile};
use crate::groth16::params::{ParamFile, Query};

pub struct Files {
    pub parameters: ParamFile,
    /// It stands in for H and L, and for A if it has folded that.
    pub derived: Option<DerivedFile>,
}

fn query(list: List) -> Query {
    [Query::H, Query::BG2, Query::L, Query::A][list as usize]
}

impl Files {
    fn in_derived(&self, list: List) -> Option<(&DerivedFile, derived::List)> {
        let list = [Some(derived::List::G), None, Some(derived::List::L), Some(derived::List::A)][list as usize];
        self.derived.as_ref().zip(list).filter(|&(file, list)| file.count(list) > 0)
    }

    /// Whether a list is as the kernels hold it, and has checksums. The card must decode and test any other.
    pub fn is_native(&self, list: List) -> bool {
        self.in_derived(list).is_some()
    }

    pub fn count(&self, list: List) -> usize {
        self.in_derived(list).map_or_else(|| self.parameters.count(query(list)), |(file, list)| file.count(list))
    }

    /// Fills `out` with points from `first` on. Any number of threads may read at once.
    pub fn read(&self, list: List, first: usize, out: &mut [u8]) -> Result<()> {
        match self.in_derived(list) {
            Some((file, list)) => file.read(list, first, out).map_err(Fault::DerivedKey),
            None => self.parameters.read(query(list), first, out).map_err(Fault::Parameters),
        }
    }

    /// Fails unless `first_bad` is what the decoding kernel starts from. The file is blamed only if the host
    /// refuses that point too.
    pub fn check(&self, list: List, first_bad: u32) -> Result<()> {
        if first_bad == u32::MAX {
            return Ok(());
        }
        let index = first_bad as usize;
        if index < self.count(list) {
            on_curve(&self.parameters, query(list), index..index + 1).map_err(Fault::Parameters)?;
        }
        let list = query(list).name();
        Err(Fault::Device(format!(
            "entry {index} of the {list} list was damaged on its way to the card; check the memory of both"
        )))
    }
}
