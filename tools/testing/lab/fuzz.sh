# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Coverage-guided fuzzing, on the host.

# Debian does not package it.
CARGO_FUZZ_VERSION=0.12.0

install_cargo_fuzz() {
	in_root env CARGO_HOME="$CACHE/cargo" cargo install --debug --locked --force \
		--root "$CACHE/cargo-fuzz" "cargo-fuzz@$CARGO_FUZZ_VERSION"
}

need_fuzzer() {
	need_root
	need_packages fuzz
	step cargo-fuzz "installing cargo-fuzz into $CACHE/cargo-fuzz" "$CARGO_FUZZ_VERSION" \
		install_cargo_fuzz
}

# A sanitizer would only slow them down: all but Span is safe code, and that runs between guards.
build_fuzz_target() {
	in_root env CARGO_HOME="$CACHE/cargo" RUSTC_BOOTSTRAP=1 \
		CUSTOM_LIBFUZZER_PATH=/usr/lib/llvm-19/lib/libFuzzer.a \
		"$CACHE/cargo-fuzz/bin/cargo-fuzz" build --fuzz-dir tools/testing/fuzz --sanitizer none \
		--features libfuzzer-sys --target-dir "$OUTPUT/fuzz" "$1"
}

# fuzz TARGET: its corpus and its findings stay in the cache.
fuzz() {
	local directory=$CACHE/fuzz/$1

	mkdir -p "$directory/corpus"
	build_fuzz_target "$1" &&
		in_root "$OUTPUT/fuzz/x86_64-unknown-linux-gnu/release/$1" "$directory/corpus" \
			-artifact_prefix="$directory/" -max_total_time="${DURATION:-600}" -max_len=1024 \
			-len_control=0 -timeout=60 -verbosity=0 -print_funcs=0 -print_final_stats=1 2>&1 |
		grep -v '# Uses: \|^######'
}

run_fuzzers() {
	local target

	need_fuzzer
	for target in ${TESTS:-$(basename -s .rs "$CHECKOUT"/tools/testing/fuzz/targets/*.rs)}; do
		record "fuzz $target" fuzz "$target"
	done
	summarise
}
