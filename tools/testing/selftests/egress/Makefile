# SPDX-License-Identifier: GPL-2.0
#
# Builds the programs of the egress selftest in $(O).

O ?= .
CFLAGS := -O2 -g -Wall -Wextra -Werror -D_GNU_SOURCE

all: $(O)/tcp_share $(O)/stalled_peers $(O)/service_level

$(O)/%: %.c endpoint.c endpoint.h
	$(CC) $(CFLAGS) -o $@ $(filter %.c,$^) -lefa -libverbs
