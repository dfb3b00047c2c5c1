# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Formatters, linters and the tests that need no guest, all with the root's own tools.

# Debian does not package ruff.
RUFF_VERSION=0.17.8

install_ruff() {
	rm -rf "$CACHE/ruff"
	in_root pip install --no-cache-dir --root-user-action=ignore --target "$CACHE/ruff" \
		--cert /etc/ssl/certs/ca-certificates.crt "ruff==$RUFF_VERSION"
}

need_linters() {
	need_root
	need_packages lint
	step ruff "installing ruff into $CACHE/ruff" "$RUFF_VERSION" install_ruff
}

# Every file that is not build output, so that a copy without git's records is linted too.
source_files() {
	(cd "$CHECKOUT" && find . \( -name .git -o -name target -o -path ./build \) -prune \
		-o -type f "$@" -printf '%P\n' | sort)
}

shell_files() {
	source_files -name '*.sh'
	source_files ! -name '*.*' -exec sed -nE '1{/^#!.*sh$/q0};q1' {} \;
}

# over_files LIST COMMAND...: runs COMMAND in the root, on the files in the lines of LIST.
over_files() {
	in_root xargs --no-run-if-empty --delimiter='\n' "${@:2}" < <(printf %s "$1")
}

cargo_in_root() {
	in_root env CARGO_HOME="$CACHE/cargo" CARGO_TARGET_DIR="$OUTPUT/cargo" cargo "$@"
}

clippy_modules() {
	locked "clippy-${OUTPUT##*/}" build_modules "clippy-$KERNEL" --silent CLIPPY=1 \
		KRUSTFLAGS=-Dwarnings
}

run_linters() {
	local python

	need_linters
	python=$(source_files -name '*.py')
	record shellcheck over_files "$(shell_files)" shellcheck
	record "ruff check" over_files "$python" "$CACHE/ruff/bin/ruff" check --no-cache --quiet
	record "ruff format" over_files "$python" "$CACHE/ruff/bin/ruff" format --no-cache --diff --quiet
	record mypy over_files "$python" mypy --cache-dir "$OUTPUT/mypy" --no-error-summary
	[[ ${MODULES:-} != none ]] || return 0

	need_kernel "$KERNEL"
	record rustfmt over_files "$(source_files -name '*.rs')" rustfmt --check --edition 2021
	record "clippy on the modules" clippy_modules
	record "clippy on the Cargo workspace" \
		cargo_in_root clippy --quiet --locked --workspace --all-targets -- -D warnings
}

run_host_tests() {
	local log status=0 failed_before=${#failures[@]} name

	[[ ${MODULES:-} != none ]] || return 0
	log=$(mktemp)
	cargo_in_root test --release --locked --workspace --no-fail-fast 2>&1 | tee "$log" || status=$?
	passed=$((passed + $(grep -c '^test .* \.\.\. ok$' "$log" || true)))
	while read -r name; do
		failures+=("cargo: $name")
	done < <(grep -E '^test .* \.\.\. (FAILED|ignored)' "$log")
	if ((status && ${#failures[@]} == failed_before)); then
		record_failure "cargo test"
	fi
	rm "$log"
}
