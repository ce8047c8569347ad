//! Filecoin's own kinds on a faulty card.

use super::fake::{Act, At};
use super::rig::Rig;
use crate::api::request::Request;
use crate::engine::policy::priority::Priority;
use crate::error::Error;
use crate::filecoin::{self, Input, Kind, SectorSize};
use crate::keys::setup;
use crate::sys::progress::silent;

fn survives_a_wrong_result(kind: Kind) {
    let rig = Rig::new(1, &[]);
    let mut config = rig.core.config().clone();
    config.parameter_dir = rig.path("any").parent().unwrap().to_owned();
    let source = filecoin::circuit(kind, SectorSize::KiB2, &config.parameter_dir);
    let (path, cpu) = (source.parameters(), crate::backend::cpu::open(0).unwrap());
    setup::generate(&setup::Trapdoor::secret(), &*cpu, &source.compile(&silent).unwrap(), &path, None, &silent)
        .unwrap();
    let input = Input::parse(&filecoin::sample(kind, SectorSize::KiB2, 1, &silent).unwrap(), None, None).unwrap();

    let layout = |shape| filecoin::layout(kind, SectorSize::KiB2, shape);
    let (key_path, preload) =
        (path.with_extension("vk"), || rig.core.preload(source.clone(), Priority::Normal, layout, &silent));
    let key = std::fs::read(&key_path).unwrap();
    let [_, foreign] = crate::diagnostics::toy::make_toy_parameters(super::rig::toy(), &rig.path("foreign")).unwrap();
    std::fs::rename(foreign, &key_path).unwrap();
    assert!(
        matches!(preload(), Err(Error::Parameters { path, problem }) if path == key_path && problem.contains("download it again"))
    );
    std::fs::write(&key_path, key).unwrap();

    assert_eq!(preload(), Ok(false));
    rig.cues.times(1, At::Collect, "device0", Act::Corrupt);
    let partitions = input.partitions();
    let proof = rig.core.submit(Request::from(input).into_order(&config).unwrap()).unwrap().wait().unwrap();
    assert_eq!((proof.bytes().len(), rig.cues.count(At::Collect, "device0")), (192 * partitions, partitions + 1));
    assert_eq!((rig.cues.count(At::Load, "device0"), rig.settles().devices[0].faults), (1, 1));
}

#[test]
fn a_window_post_survives_a_foreign_key_and_a_wrong_result() {
    survives_a_wrong_result(Kind::Window);
}

#[test]
#[ignore = "slow: makes parameters for three circuits"]
fn the_other_kinds_survive_a_wrong_result() {
    [Kind::Winning, Kind::Snap, Kind::PoRep].into_iter().for_each(survives_a_wrong_result);
}
