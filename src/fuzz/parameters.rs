//! Any bytes as a parameter file, which is opened, loaded and proved with.

use std::fs;

use super::{Fixture, driver};
use crate::error::Error;
use crate::groth16::params::ParamFile;

#[test]
fn fuzz_parameters() {
    let fixture = Fixture::new();
    let (good, path) = (fs::read(fixture.parameters.path()).unwrap(), fixture.path("damaged.params"));
    driver::run(200, &[good], move |bytes| {
        fs::write(&path, bytes).unwrap();
        match ParamFile::open(&path).and_then(|parameters| fixture.prove(&parameters, None)) {
            Ok((_, verifies)) => verifies,
            Err(Error::Parameters { path: named, problem }) if named == path && !problem.contains('\n') => false,
            Err(error) => panic!("the file is not blamed in one line: {error}"),
        }
    });
}
