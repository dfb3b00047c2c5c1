// SPDX-License-Identifier: GPL-2.0

//! Repeatable randomness.

use std::{
    env,
    panic::{catch_unwind, AssertUnwindSafe},
};

use fastrand::Rng;

/// Runs `test` with `count` seeds, and names the one that fails.
pub fn for_seeds(count: u64, test: impl Fn(&mut Rng)) {
    let setting = |name| Some(env::var(name).ok()?.parse::<u64>().expect(name));
    let all = 0..setting("SEEDS").unwrap_or(count);
    for seed in setting("SEED").map_or(all, |seed| seed..seed + 1) {
        let outcome = catch_unwind(AssertUnwindSafe(|| test(&mut Rng::with_seed(seed))));
        assert!(outcome.is_ok(), "repeat with SEED={seed}");
    }
}

/// `len` random bytes.
pub fn random_bytes(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}
