//! Each of filecoin-ffi's proving calls has the same type in `compat` as in filecoin-proofs-api.

macro_rules! same {
    ($($module:ident::$call:ident),*) => {
        pub fn each_has_the_same_type() {
            $(let _ = [ringprover::compat::$module::$call, filecoin_proofs_api::$module::$call];)*
        }
    };
}

same!(
    seal::seal_commit_phase2,
    seal::seal_commit_phase2_circuit_proofs,
    seal::aggregate_seal_commit_proofs,
    update::generate_empty_sector_update_proof_with_vanilla,
    post::generate_winning_post,
    post::generate_window_post,
    post::generate_winning_post_with_vanilla,
    post::generate_window_post_with_vanilla,
    post::generate_single_window_post_with_vanilla
);
