# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Finds the selftests, NAME_test.sh and NAME/run.sh, and reads their header lines.

# all_selftests DIRECTORY: but for those that need the other kernel.
all_selftests() {
	local file

	for file in "$1"/*_test.sh "$1"/*/run.sh; do
		[[ ! -e $file || $(header_of "$file" kernel "$KERNEL") != "$KERNEL" ]] || echo "$file"
	done
}

name_of() {
	local name=${1%/run.sh}

	name=${name##*/}
	echo "${name%_test.sh}"
}

# header_of FILE KEY DEFAULT: the word in the file's line "# KEY: WORD".
header_of() {
	local value

	value=$(sed -En "s/^# $2: ([A-Za-z0-9_=-]+)$/\1/p" "$1")
	echo "${value:-$3}"
}

guests_of() {
	header_of "$1" guests 1
}

device_of() {
	header_of "$1" device ""
}

memory_of() {
	header_of "$1" memory ""
}

timeout_of() {
	local slowdown=1

	[[ $KERNEL == debug ]] && slowdown=12
	echo $(($(header_of "$1" timeout 300) * slowdown))
}
