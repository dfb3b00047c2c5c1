// SPDX-License-Identifier: GPL-2.0

//! The fuzz targets, on random bytes.

use simulator::{for_seeds, random_bytes};

fn on_random_bytes(seeds: u64, target: fn(&[u8])) {
    for_seeds(seeds, |rng| {
        let len = rng.usize(..1000);
        target(&random_bytes(rng, len));
    });
}

#[test]
fn roce() {
    on_random_bytes(10_000, fuzz::roce);
}

#[test]
fn tid() {
    on_random_bytes(5000, fuzz::tid);
}

#[test]
fn srd() {
    on_random_bytes(3000, fuzz::srd);
}

#[test]
fn descriptors() {
    on_random_bytes(10_000, fuzz::descriptors);
}
